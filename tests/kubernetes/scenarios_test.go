package kubernetes

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type scenario struct {
	name string
	run  func(*testing.T)
	// alone is true of a scenario that disturbs the whole cluster.
	alone bool
}

var scenarios = []scenario{
	{name: "LastStateServesWithoutAPIServer", run: lastStateServesWithoutAPIServer, alone: true},
	{name: "ChartInstalls", run: chartInstalls},
	{name: "ExamplesWork", run: examplesWork},
	{name: "OneReplicaWritesStatus", run: oneReplicaWritesStatus},
	{name: "UnsyncedReplicaIsNotReady", run: unsyncedReplicaIsNotReady},
	{name: "GatewaysRollWithoutFailure", run: gatewaysRollWithoutFailure},
	{name: "BackendsRollWithoutFailure", run: backendsRollWithoutFailure},
	{name: "BadRouteFailsAlone", run: badRouteFailsAlone},
	{name: "WatchesDoNotGrow", run: watchesDoNotGrow},
	{name: "PolicyKeepsCounters", run: policyKeepsCounters},
	{name: "PolicyPrefersZone", run: policyPrefersZone},
}

// TestScenarios tests what the conformance suite does not: the chart, several replicas, faults and policies.
func TestScenarios(t *testing.T) {
	selected := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !isSelected(s.name, "scenarios") })
	if len(selected) == 0 || *traefik {
		t.Skip("no scenario is selected")
	}
	groups := []string{ownScenarios}
	for range selected {
		results.expect(groups)
	}
	require.NoError(t, testCluster.StartKubeProxy())
	require.NoError(t, testCluster.Apply(t.Context(), "", serviceMonitorDefinition))
	for _, s := range selected {
		t.Run(s.name, func(t *testing.T) {
			if !s.alone {
				t.Parallel()
			}
			started := time.Now()
			t.Cleanup(func() { results.record(t, s.name, groups, started) })
			s.run(t)
		})
	}
}

func scenarioNames() []string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}
