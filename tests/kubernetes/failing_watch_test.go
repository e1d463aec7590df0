package kubernetes

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const watchFailing = "evenkeel_kubernetes_watch_failing"

// The watches recover one by one after an outage, and so a route can be ahead of what it refers to.
func routeWaitsForServices(t *testing.T) {
	in := install(t, "")
	allow := in.forbid("services")
	in.waitForMetric(watchFailing, `kind="Service"`, isPositive)
	moveRouteBefore(in, allow)
}

func routeWaitsForSlices(t *testing.T) {
	in := install(t, "")
	allow := in.forbid("endpointslices")
	in.waitForMetric("evenkeel_discovery_up", `pool="app.`, func(up float64) bool { return up == 0 })
	moveRouteBefore(in, allow)
}

// The route moves only once the wait is over, and its old Service's pods must serve until then.
func lastingWatchFailureBlocksNoRoute(t *testing.T) {
	in := install(t, "")
	in.apply(serviceOfApp, "moved")
	in.waitForSlice("moved", "http")
	in.forbid("configmaps")
	in.waitForMetric(watchFailing, `kind="ConfigMap"`, isPositive)
	in.underLoad(func() {
		in.route("app", "moved")
		old := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: in.namespace, Name: "app"}}
		require.NoError(t, testCluster.Client.Delete(t.Context(), old))
		in.waitForMetric("evenkeel_backend_requests_total", `pool="moved.`, isPositive)
	})
}

// moveRouteBefore moves the route `app` to a new Service, under load, and only then lets the failing
// watch recover.
func moveRouteBefore(in *installation, allow func()) {
	in.apply(serviceOfApp, "moved")
	in.waitForSlice("moved", "http")
	in.underLoad(func() {
		in.route("app", "moved")
		allow()
		in.waitForMetric("evenkeel_backend_requests_total", `pool="moved.`, isPositive)
	})
}

// waitForMetric waits until the check accepts what `metric` returns on each replica.
func (in *installation) waitForMetric(name, labels string, check func(sum float64) bool) {
	in.Helper()
	for _, replica := range in.pods(release) {
		in.until(func() error {
			if sum := in.metric(replica, name, labels); !check(sum) {
				return fmt.Errorf("%s{%s} is %v on %s", name, labels, sum, replica.Name)
			}
			return nil
		})
	}
}

func isPositive(sum float64) bool { return sum > 0 }
