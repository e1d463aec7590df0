package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server does not check a regular expression.
const routeWithBadExpression = `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: bad}
spec:
  parentRefs: [{name: edge}]
  hostnames: [app.test, bad.test]
  rules:
    - matches: [{path: {type: RegularExpression, value: "/(unclosed"}}]
      backendRefs: [{name: app, port: 80}]
`

const serviceOfApp = `
apiVersion: v1
kind: Service
metadata: {name: %s}
spec:
  selector: {app: app}
  ports: [{name: http, port: 80, targetPort: 3000}]
`

func backendsRollWithoutFailure(t *testing.T) {
	in := install(t, "")
	old := in.pods("app")
	in.underLoad(func() {
		in.deployBackend("app", "2")
		in.waitForRollout("app")
	})
	for _, pod := range in.pods("app") {
		require.NotContains(t, []string{old[0].Name, old[1].Name}, pod.Name)
	}
	// Retries would hide backends that were never removed.
	for _, replica := range in.pods(release) {
		require.EqualValues(t, 2, in.metric(replica, "evenkeel_pool_backends", ""))
		require.Zero(t, in.metric(replica, "evenkeel_retries_total", ""))
	}
}

// The Service changes first, and Kubernetes then renames the port in its slices. A replica may hear of
// the two in either order.
func portIsRenamedWithoutFailure(t *testing.T) {
	in := install(t, "")
	in.underLoad(func() {
		for _, name := range []string{"web", "", "http-web", "http", "", "web"} {
			in.apply(strings.Replace(serviceOfApp, "name: http,", fmt.Sprintf("name: %q,", name), 1), "app")
			in.waitForSlice("app", name)
		}
	})
}

func badRouteFailsAlone(t *testing.T) {
	in := install(t, "")
	in.underLoad(func() {
		in.apply(routeWithBadExpression)
		require.NotEmpty(t, in.waitForCondition("bad", "Accepted", metav1.ConditionFalse).Message)
		in.route("dangling", "missing")
		require.Contains(t, in.waitForCondition("dangling", "ResolvedRefs", metav1.ConditionFalse).Message, "missing")

		in.route("later", "app")
		in.waitUntilServed("later", "app")
		in.route("bad", "app")
		in.waitUntilServed("bad", "app")
		in.waitForCondition("bad", "Accepted", metav1.ConditionTrue)
	})
}

func watchesDoNotGrow(t *testing.T) {
	in := install(t, "")
	const services = 20
	for i := range services {
		name := fmt.Sprint("service-", i)
		in.apply(serviceOfApp, name)
		in.route(name, name)
	}
	for i := range services {
		in.waitUntilServed(fmt.Sprint("service-", i), "app")
	}
	var watches map[string]int
	// A replica renews each watch every 20 s, and has none open for that moment.
	in.until(func() error {
		watches = map[string]int{}
		for _, request := range in.requests() {
			if request.Open {
				watches[request.Pod+" "+request.Resource]++
			}
		}
		for _, replica := range in.pods(release) {
			if watches[replica.Name+" endpointslices"] == 0 {
				return fmt.Errorf("%s does not watch EndpointSlices: %v", replica.Name, watches)
			}
		}
		return nil
	})
	for podAndKind, count := range watches {
		require.Equal(t, 1, count, podAndKind)
	}
}
