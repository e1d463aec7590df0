package kubernetes

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/config"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"

	"evenkeel.dev/tests/kubernetes/cluster"
)

const conformanceClass = "conformance"

// The suite wants its class accepted before it makes a Gateway, and only a Gateway's pod accepts classes.
const firstGateway = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: %[1]s}
spec: {controllerName: %[2]s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: first}
spec:
  gatewayClassName: %[1]s
  listeners: [{name: http, port: 80, protocol: HTTP}]
`

// TestConformance runs the selected tests of the official suite. The suite skips those whose features
// the GatewayClass does not claim in its status, but never a core test.
func TestConformance(t *testing.T) {
	var selected []suite.ConformanceTest
	var started sync.Map
	for _, test := range tests.ConformanceTests {
		groups := groupsOf(test)
		if len(groups) == 0 || !isSelected(test.ShortName, "conformance", levelOf(groups)) {
			continue
		}
		results.expect(groups)
		run := test.Test
		test.Test = func(t *testing.T, s *suite.ConformanceTestSuite) {
			started.Store(test.ShortName, time.Now())
			run(t, s)
		}
		selected = append(selected, test)
	}
	if len(selected) == 0 && !slices.Contains(selectedNames(), "none") {
		t.Skip("no conformance test is selected")
	}
	startImplementation(t)

	options := conformance.DefaultOptions(t)
	options.GatewayClassName = conformanceClass
	options.CleanupBaseResources = false
	options.CleanupTestResources = !*keep || len(selected) > 1
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName, suite.GatewayGRPCConformanceProfileName,
	}
	options.UsableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: cluster.StaticAddress}}
	options.UnusableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: "10.245.0.2"}}
	shorten(&options.TimeoutConfig, *patience)
	options.Hook = func(t *testing.T, test suite.ConformanceTest, _ *suite.ConformanceTestSuite) {
		start, _ := started.LoadOrStore(test.ShortName, time.Now())
		results.record(t, test.ShortName, groupsOf(test), start.(time.Time))
	}
	kubernetes.GWCMustHaveAcceptedConditionTrue(t, options.Client, options.TimeoutConfig, conformanceClass)
	s, err := suite.NewConformanceTestSuite(options)
	require.NoError(t, err)
	s.Setup(t, selected)
	// Each pod watches the whole cluster, so one that is not needed only slows the others.
	deleteGateways(t, "default")
	if !*keep {
		t.Cleanup(func() { deleteGateways(t, suite.InfrastructureNamespace) })
	}
	require.NoError(t, s.Run(t, selected))
}

func startImplementation(t *testing.T) {
	controller := cluster.ControllerName
	if *traefik {
		controller = cluster.TraefikControllerName
		_, err := testCluster.StartTraefik(t.Context(), "traefik", "--providers.providersThrottleDuration=0")
		require.NoError(t, err)
	} else {
		testCluster.ServeGateways(context.Background(), conformanceClass)
	}
	require.NoError(t, testCluster.Apply(t.Context(), "default", fmt.Sprintf(firstGateway, conformanceClass, controller)))
}

func deleteGateways(t *testing.T, namespace string) {
	require.NoError(t, testCluster.Client.DeleteAllOf(context.Background(), &gatewayv1.Gateway{}, client.InNamespace(namespace)))
}

// shorten lowers the suite's limits, of up to five minutes, so that a test that fails does so sooner.
func shorten(timeouts *config.TimeoutConfig, limit time.Duration) {
	for _, field := range reflect.ValueOf(timeouts).Elem().Fields() {
		if timeout, ok := field.Interface().(time.Duration); ok {
			field.SetInt(int64(min(timeout, limit)))
		}
	}
	// These two cover several steps, or the start of many pods.
	timeouts.DefaultTestTimeout = 2 * limit
	timeouts.NamespacesMustBeReady = 3 * limit
}

// groupsOf returns the groups that the test counts in. It has none if it is of neither profile.
func groupsOf(test suite.ConformanceTest) []string {
	var groups []string
	http, grpc := suite.GatewayHTTPConformanceProfile, suite.GatewayGRPCConformanceProfile
	if http.CoreFeatures.HasAll(test.Features...) {
		groups = append(groups, coreHTTP)
	} else if http.CoreFeatures.Union(http.ExtendedFeatures).HasAll(test.Features...) {
		groups = append(groups, extendedHTTP)
	}
	if grpc.CoreFeatures.HasAll(test.Features...) {
		groups = append(groups, coreGRPC)
	} else if grpc.CoreFeatures.Union(grpc.ExtendedFeatures).HasAll(test.Features...) {
		groups = append(groups, extendedGRPC)
	}
	return groups
}

func levelOf(groups []string) string {
	if slices.Contains(groups, coreHTTP) || slices.Contains(groups, coreGRPC) {
		return "core"
	}
	return "extended"
}

func conformanceNames() []string {
	var names []string
	for _, test := range tests.ConformanceTests {
		if len(groupsOf(test)) > 0 {
			names = append(names, test.ShortName)
		}
	}
	return names
}
