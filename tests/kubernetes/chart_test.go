package kubernetes

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"evenkeel.dev/tests/kubernetes/traffic"
)

// This stands in for the Prometheus Operator's definition, and accepts any fields.
const serviceMonitorDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

func chartInstalls(t *testing.T) {
	in := install(t, "metrics: {serviceMonitor: {enabled: true}}")

	var service corev1.Service
	in.read(release, &service)
	require.Equal(t, service.Spec.ClusterIP, in.address)
	require.Len(t, service.Spec.Ports, 1, "the metrics must not be exposed")

	// The Gateway's address follows the load balancer's.
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "10.96.255.1"}}
	require.NoError(t, testCluster.Client.Status().Update(t.Context(), &service))
	in.until(func() error {
		var gateway gatewayv1.Gateway
		in.read(release, &gateway)
		if addresses := gateway.Status.Addresses; len(addresses) != 1 || addresses[0].Value != "10.96.255.1" {
			return fmt.Errorf("the addresses are %v", addresses)
		}
		return nil
	})

	in.until(func() error {
		var budget policyv1.PodDisruptionBudget
		in.read(release, &budget)
		if budget.Status.CurrentHealthy != 2 || budget.Status.DisruptionsAllowed != 1 {
			return fmt.Errorf("the budget's status is %+v", budget.Status)
		}
		return nil
	})

	slice := in.waitForSlice(release+"-metrics", "metrics")
	_, err := traffic.Get(traffic.NewClient(false), fmt.Sprintf("http://%s:%d/metrics", slice.Endpoints[0].Addresses[0], *slice.Ports[0].Port), "")
	require.NoError(t, err)

	// The roles are enough, and allow no more.
	for _, request := range in.requests() {
		require.NotEqual(t, http.StatusForbidden, request.Status, "%+v", request)
	}
	for _, access := range []authorizationv1.ResourceAttributes{
		{Verb: "patch", Group: gatewayv1.GroupName, Resource: "gateways", Subresource: "status", Name: "other"},
		{Verb: "patch", Group: gatewayv1.GroupName, Resource: "gateways", Name: release},
		{Verb: "patch", Group: gatewayv1.GroupName, Resource: "httproutes", Name: "app"},
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Name: "other"},
		{Verb: "create", Resource: "secrets"},
	} {
		access.Namespace = in.namespace
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: in.user(), ResourceAttributes: &access}}
		require.NoError(t, testCluster.Client.Create(t.Context(), review))
		require.False(t, review.Status.Allowed, "%+v", access)
	}

	// A new listener gets a port on the Service.
	in.helm("upgrade", "gateway: {listeners: [{name: a, port: 80, protocol: HTTP}, {name: b, port: 81, protocol: HTTP}]}")
	in.until(func() error {
		_, err := backendOf(in.address+":81", "app")
		return err
	})
}
