package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"evenkeel.dev/tests/kubernetes/cluster"
	"evenkeel.dev/tests/kubernetes/traffic"
)

// The name of each scenario's release, and so of its Deployment, Service and Gateway.
const release = "edge"

const restrictedNamespace = `
apiVersion: v1
kind: Namespace
metadata:
  name: %s
  labels: {pod-security.kubernetes.io/enforce: restricted}
`

// The echo server ends at once on SIGTERM, so it sleeps first, as an application should. The sleep, like the
// gateway's, must outlast the EndpointSlice controller, which pauses for seconds after a few stale reads.
const backendManifests = `
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec:
  selector: {app: %[1]s}
  ports: [{name: http, port: 80, targetPort: 3000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: %[1]s}}
      containers:
        - name: echo
          image: %[2]s:%[3]s
          env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          readinessProbe: {httpGet: {path: /health, port: 3000}}
          lifecycle: {preStop: {sleep: {seconds: 6}}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

const routeManifest = `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: %[1]s}
spec:
  parentRefs: [{name: edge}]
  hostnames: [%[1]s.test]
  rules: [{backendRefs: [{name: %[2]s, port: 80}]}]
`

// An installation is a release of the chart, with two replicas, in a restricted namespace of its own.
// It starts with the Service `app`, of two pods, and the route `app` to it. A route's host is NAME.test.
type installation struct {
	*testing.T
	namespace string
	// address is the Gateway's, which is the cluster IP of its Service.
	address string
}

// install runs `helm install` with the values, and waits until both replicas serve the route `app`.
func install(t *testing.T, values string) *installation {
	in := &installation{T: t, namespace: strings.ToLower(path.Base(t.Name()))}
	in.apply(restrictedNamespace, in.namespace)
	in.deployBackend("app", "1")
	in.helm("install", values)
	t.Cleanup(func() {
		if !*keep {
			deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: in.namespace, Name: release}}
			require.NoError(t, client.IgnoreNotFound(testCluster.Client.Delete(context.Background(), deployment)))
		}
	})
	in.waitForRollout("app")
	in.waitForRollout(release)
	in.until(func() error {
		var gateway gatewayv1.Gateway
		in.read(release, &gateway)
		if !meta.IsStatusConditionTrue(gateway.Status.Conditions, "Programmed") || len(gateway.Status.Addresses) == 0 {
			return fmt.Errorf("the Gateway is not programmed: %+v", gateway.Status)
		}
		in.address = gateway.Status.Addresses[0].Value
		return nil
	})
	in.route("app", "app")
	in.waitUntilServed("app", "app")
	return in
}

func (in *installation) helm(command, values string) {
	in.Helper()
	_, err := testCluster.Helm(in.Context(), values, command, release, testCluster.Chart(), "--namespace="+in.namespace,
		"--set=gatewayClass.name="+in.namespace, "--set=shutdown.delaySeconds=6")
	require.NoError(in, err)
}

func (in *installation) apply(format string, args ...any) {
	in.Helper()
	require.NoError(in, testCluster.Apply(in.Context(), in.namespace, fmt.Sprintf(format, args...)))
}

func (in *installation) read(name string, object client.Object) {
	in.Helper()
	require.NoError(in, testCluster.Client.Get(in.Context(), client.ObjectKey{Namespace: in.namespace, Name: name}, object))
}

func (in *installation) until(check func() error) {
	in.Helper()
	require.NoError(in, cluster.Until(*patience, check))
}

// throughout requires the check to pass again and again for the duration.
func (in *installation) throughout(duration time.Duration, check func() error) {
	in.Helper()
	for start := time.Now(); time.Since(start) < duration; time.Sleep(100 * time.Millisecond) {
		require.NoError(in, check())
	}
}

func (in *installation) deployBackend(name, version string) {
	in.apply(backendManifests, name, cluster.EchoImage, version)
}

func (in *installation) route(name, service string) { in.apply(routeManifest, name, service) }

// pods returns the pods of a Deployment, including those that are ending.
func (in *installation) pods(deployment string) []corev1.Pod {
	var list corev1.PodList
	require.NoError(in, testCluster.Client.List(in.Context(), &list, client.InNamespace(in.namespace)))
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !strings.HasPrefix(pod.Name, deployment+"-") })
}

// waitForRollout waits until a Deployment has its new pods ready, and its old ones have ended.
func (in *installation) waitForRollout(name string) {
	in.Helper()
	in.until(func() error {
		var deployment appsv1.Deployment
		in.read(name, &deployment)
		wanted, status := *deployment.Spec.Replicas, deployment.Status
		if status.ObservedGeneration != deployment.Generation || status.UpdatedReplicas != wanted ||
			status.ReadyReplicas != wanted || len(in.pods(name)) != int(wanted) {
			return fmt.Errorf("%s has not rolled out: %+v", name, status)
		}
		return nil
	})
}

// waitForSlice waits until a Service has one EndpointSlice, with two pods and a port of that name.
func (in *installation) waitForSlice(service, port string) (slice discoveryv1.EndpointSlice) {
	in.Helper()
	isWanted := func(own discoveryv1.EndpointPort) bool { return *own.Name == port }
	in.until(func() error {
		var list discoveryv1.EndpointSliceList
		err := testCluster.Client.List(in.Context(), &list, client.InNamespace(in.namespace),
			client.MatchingLabels{discoveryv1.LabelServiceName: service})
		if err != nil || len(list.Items) != 1 || len(list.Items[0].Endpoints) != 2 || !slices.ContainsFunc(list.Items[0].Ports, isWanted) {
			return fmt.Errorf("the slices of %s are %v (%v)", service, list.Items, err)
		}
		slice = list.Items[0]
		return nil
	})
	return slice
}

// backendOf sends a request for a route to an address, and returns the name of the pod that answered.
func backendOf(address, route string) (string, error) {
	response, err := traffic.Get(traffic.NewClient(false), "http://"+address, route+".test")
	if err != nil {
		return "", err
	}
	var echo struct{ Pod string }
	err = json.Unmarshal([]byte(response.Body), &echo)
	return echo.Pod, err
}

// waitUntilServed waits until the Gateway's address, and each ready replica, sends a route to a Service.
func (in *installation) waitUntilServed(route, service string) {
	in.Helper()
	in.until(func() error {
		addresses := []string{in.address}
		for _, pod := range in.pods(release) {
			if cluster.IsReady(&pod) {
				addresses = append(addresses, pod.Status.PodIP)
			}
		}
		for _, address := range addresses {
			if pod, err := backendOf(address, route); err != nil {
				return err
			} else if !strings.HasPrefix(pod, service+"-") {
				return fmt.Errorf("%s sent the route %s to %s", address, route, pod)
			}
		}
		return nil
	})
}

// waitForCondition waits until a route has a condition for its current generation, and returns that.
func (in *installation) waitForCondition(route, kind string, status metav1.ConditionStatus) (found *metav1.Condition) {
	in.Helper()
	in.until(func() error {
		var object gatewayv1.HTTPRoute
		in.read(route, &object)
		for _, parent := range object.Status.Parents {
			found = meta.FindStatusCondition(parent.Conditions, kind)
			if found != nil && found.Status == status && found.ObservedGeneration == object.Generation {
				return nil
			}
		}
		return fmt.Errorf("the route %s lacks %s=%s: %+v", route, kind, status, object.Status)
	})
	return found
}

// requests returns the requests to the API server that the release's present and past pods have made.
func (in *installation) requests() []cluster.Request {
	requests, err := testCluster.Requests()
	require.NoError(in, err)
	return slices.DeleteFunc(requests, func(request cluster.Request) bool { return request.User != in.user() })
}

// forbid takes a resource out of the release's ClusterRole, and returns a function that puts it back.
// A watch that is open goes on until the replica renews it.
func (in *installation) forbid(resource string) (allow func()) {
	var role rbacv1.ClusterRole
	in.read("evenkeel:"+in.namespace+":"+release, &role)
	all := role.DeepCopy().Rules
	for i := range role.Rules {
		if at := slices.Index(role.Rules[i].Resources, resource); at >= 0 {
			// A rule must name some resource.
			role.Rules[i].Resources[at] = "nothing"
		}
	}
	require.NoError(in, testCluster.Client.Update(in.Context(), &role))
	return func() {
		role.Rules = all
		require.NoError(in, testCluster.Client.Update(in.Context(), &role))
	}
}

// user returns the name that the API server knows the release's pods by.
func (in *installation) user() string { return "system:serviceaccount:" + in.namespace + ":" + release }

// underLoad sends requests for the route `app` while the action runs, and requires that none fails.
// The backend takes a while to answer, so that requests are always in flight.
func (in *installation) underLoad(action func()) {
	in.Helper()
	load := traffic.Start(in.Context(), 20*time.Millisecond, "http://"+in.address+"/?delay=50ms", "app.test", "app.test", "app.test")
	action()
	outcome := load.Stop()
	require.NoError(in, outcome.FirstFailure, "%d of %d requests failed", outcome.Failed, outcome.Sent)
	require.Positive(in, outcome.Sent)
}

// askMetricsPort requests a path on a replica's port for metrics and probes.
func askMetricsPort(pod corev1.Pod, path string) (traffic.Response, error) {
	return traffic.Get(traffic.NewClient(false), "http://"+pod.Status.PodIP+":9902"+path, "")
}

// metric returns the sum of a replica's series of that name whose labels contain the text.
func (in *installation) metric(pod corev1.Pod, name, labels string) (sum float64) {
	response, err := askMetricsPort(pod, "/metrics")
	require.NoError(in, err)
	for line := range strings.Lines(response.Body) {
		if strings.HasPrefix(line, name+"{") && strings.Contains(line, labels) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			require.NoError(in, err)
			sum += value
		}
	}
	return sum
}
