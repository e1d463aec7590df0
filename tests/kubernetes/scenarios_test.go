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

// outage stops the API server, so it runs alone and last. Kubernetes' own controllers come back with
// stale caches, and the one for EndpointSlices may then leave a new Service without endpoints for
// minutes, since it doubles its pause after each stale read.
var outage = scenario{name: "LastStateServesWithoutAPIServer", run: lastStateServesWithoutAPIServer}

// These scenarios run side by side.
var scenarios = []scenario{
	{name: "RouteWaitsForServices", run: routeWaitsForServices},
	{name: "RouteWaitsForSlices", run: routeWaitsForSlices},
	{name: "LastingWatchFailureBlocksNoRoute", run: lastingWatchFailureBlocksNoRoute},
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
	// Each call returns once all its scenarios have ended.
	runTogether := func(name string, together ...scenario) {
		t.Run(name, func(t *testing.T) {
			for _, s := range together {
				if !isSelected(s.name, "scenarios") {
					continue
				}
				t.Run(s.name, func(t *testing.T) {
					t.Parallel()
					started := time.Now()
					t.Cleanup(func() { results.record(t, s.name, groups, started) })
					s.run(t)
				})
			}
		})
	}
	runTogether("HealthyCluster", scenarios...)
	runTogether("Outage", outage)
}

func scenarioNames() []string {
	names := []string{outage.name}
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}
