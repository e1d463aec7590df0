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
}

// These scenarios run side by side.
var parallelScenarios = []scenario{
	{name: "ChartInstalls", run: chartInstalls},
	{name: "ExamplesWork", run: examplesWork},
	{name: "OneReplicaWritesStatus", run: oneReplicaWritesStatus},
	{name: "UnsyncedReplicaIsNotReady", run: unsyncedReplicaIsNotReady},
	{name: "GatewaysRollWithoutFailure", run: gatewaysRollWithoutFailure},
	{name: "BackendsRollWithoutFailure", run: backendsRollWithoutFailure},
	{name: "PortIsRenamedWithoutFailure", run: portIsRenamedWithoutFailure},
	{name: "BadRouteFailsAlone", run: badRouteFailsAlone},
	{name: "WatchesDoNotGrow", run: watchesDoNotGrow},
	{name: "PolicyKeepsCounters", run: policyKeepsCounters},
	{name: "PolicyPrefersZone", run: policyPrefersZone},
}

// These scenarios run one at a time, after the others.
var serialScenarios = []scenario{
	// Any change in the cluster would use up the time for which a replica waits for a failing watch.
	{name: "RouteWaitsForServices", run: routeWaitsForServices},
	{name: "RouteWaitsForSlices", run: routeWaitsForSlices},
	{name: "LastingWatchFailureBlocksNoRoute", run: lastingWatchFailureBlocksNoRoute},
	// This one must be last. When the API server is back, Kubernetes' own controllers have stale caches.
	// The one for EndpointSlices doubles its pause after each stale read, and so may leave a new Service
	// without endpoints for minutes.
	{name: "LastStateServesWithoutAPIServer", run: lastStateServesWithoutAPIServer},
}

// TestScenarios tests what the conformance suite does not: the chart, several replicas, faults and policies.
func TestScenarios(t *testing.T) {
	count := len(slices.DeleteFunc(scenarioNames(), func(name string) bool { return !isSelected(name, "scenarios") }))
	if count == 0 || *traefik {
		t.Skip("no scenario is selected")
	}
	groups := []string{ownScenarios}
	for range count {
		results.expect(groups)
	}
	require.NoError(t, testCluster.StartKubeProxy())
	require.NoError(t, testCluster.Apply(t.Context(), "", serviceMonitorDefinition))
	runSelected := func(t *testing.T, scenarios []scenario, inParallel bool) {
		for _, s := range scenarios {
			if !isSelected(s.name, "scenarios") {
				continue
			}
			t.Run(s.name, func(t *testing.T) {
				if inParallel {
					t.Parallel()
				}
				started := time.Now()
				t.Cleanup(func() { results.record(t, s.name, groups, started) })
				s.run(t)
			})
		}
	}
	// This returns once all its subtests have ended.
	t.Run("Parallel", func(t *testing.T) { runSelected(t, parallelScenarios, true) })
	runSelected(t, serialScenarios, false)
}

func scenarioNames() []string {
	var names []string
	for _, s := range slices.Concat(parallelScenarios, serialScenarios) {
		names = append(names, s.name)
	}
	return names
}
