package kubernetes

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"evenkeel.dev/tests/kubernetes/traffic"
)

const policyOfApp = `
apiVersion: evenkeel.dev/v1alpha1
kind: BalancingPolicy
metadata: {name: app}
spec:
  targetRefs: [{group: "", kind: Service, name: app}]
  %s
`

func policyKeepsCounters(t *testing.T) {
	in := install(t, "")
	replica := in.pods(release)[0]
	const requests = 20
	for range requests {
		_, err := backendOf(replica.Status.PodIP, "app")
		require.NoError(t, err)
	}
	counted := func() float64 { return in.metric(replica, "evenkeel_backend_requests_total", "") }
	before := counted()
	require.GreaterOrEqual(t, before, float64(requests))

	in.apply(policyOfApp, `algorithm: least_conn
  sticky: {cookie: backend}
  slow_start: 5s
  health_check: {type: http, path: /health}`)
	in.until(func() error {
		if in.metric(replica, "evenkeel_pool_info", `algorithm="least_conn"`) != 1 {
			return fmt.Errorf("the pool has another algorithm")
		}
		return nil
	})
	require.Equal(t, before, counted())
	require.Positive(t, in.metric(replica, "evenkeel_health_check_interval_seconds", ""))
	response, err := traffic.Get(traffic.NewClient(false), "http://"+replica.Status.PodIP, "app.test")
	require.NoError(t, err)
	require.Contains(t, response.Header.Get("Set-Cookie"), "backend=")

	in.route("later", "app")
	in.waitUntilServed("later", "app")
	require.Greater(t, counted(), before)
}

func policyPrefersZone(t *testing.T) {
	in := install(t, "zoneLabel: "+corev1.LabelTopologyZone)
	in.apply(policyOfApp, "prefer_zone: {}")
	zones := map[string]string{}
	for _, backend := range in.pods("app") {
		zones[backend.Name] = backend.Labels[corev1.LabelTopologyZone]
	}
	for _, replica := range in.pods(release) {
		own := replica.Labels[corev1.LabelTopologyZone]
		require.NotEmpty(t, own)
		in.until(func() error {
			for range 20 {
				if backend, err := backendOf(replica.Status.PodIP, "app"); err != nil {
					return err
				} else if zones[backend] != own {
					return fmt.Errorf("a replica in zone %s chose a backend in zone %s", own, zones[backend])
				}
			}
			return nil
		})
	}
}
