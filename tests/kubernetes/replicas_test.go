package kubernetes

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"evenkeel.dev/tests/kubernetes/cluster"
)

func oneReplicaWritesStatus(t *testing.T) {
	in := install(t, "")
	writersSince := func(start time.Time) (writers []string) {
		in.until(func() error {
			pods := sets.New[string]()
			for _, request := range in.requests() {
				if request.Subresource == "status" && request.Received.After(start) {
					pods.Insert(request.Pod)
				}
			}
			if writers = sets.List(pods); len(writers) == 0 {
				return fmt.Errorf("no status was written")
			}
			return nil
		})
		return writers
	}
	in.waitForCondition("app", "Accepted", metav1.ConditionTrue)
	writers := writersSince(time.Time{})
	require.Len(t, writers, 1)

	// A pod that is deleted with no grace is killed, and cannot hand its Lease over.
	var leader corev1.Pod
	in.read(writers[0], &leader)
	require.NoError(t, testCluster.Client.Delete(t.Context(), &leader, client.GracePeriodSeconds(0)))
	in.until(func() error {
		if testCluster.Kubelet.PID(&leader) != 0 {
			return fmt.Errorf("%s still runs", leader.Name)
		}
		return nil
	})
	killed := time.Now()

	// Serving does not wait for a leader.
	in.route("later", "app")
	in.waitUntilServed("later", "app")
	in.waitForCondition("later", "Accepted", metav1.ConditionTrue)
	writers = writersSince(killed)
	require.Len(t, writers, 1)
	require.NotEqual(t, leader.Name, writers[0])
}

func unsyncedReplicaIsNotReady(t *testing.T) {
	in := install(t, "")
	allow := in.forbid("endpointslices")

	old := in.pods(release)
	require.NoError(t, testCluster.Client.Delete(t.Context(), &old[0]))
	var fresh corev1.Pod
	in.until(func() error {
		for _, fresh = range in.pods(release) {
			if fresh.UID != old[0].UID && fresh.UID != old[1].UID && fresh.Status.PodIP != "" {
				_, err := askMetricsPort(fresh, "/healthz")
				return err
			}
		}
		return fmt.Errorf("no new pod runs")
	})
	in.throughout(3*time.Second, func() error {
		if response, err := askMetricsPort(fresh, "/readyz"); response.Status != http.StatusServiceUnavailable {
			return fmt.Errorf("/readyz answered %d (%v)", response.Status, err)
		}
		return nil
	})

	// From the moment that it is ready, it serves.
	allow()
	in.until(func() error {
		_, err := askMetricsPort(fresh, "/readyz")
		return err
	})
	_, err := backendOf(fresh.Status.PodIP, "app")
	require.NoError(t, err)
}

func gatewaysRollWithoutFailure(t *testing.T) {
	in := install(t, "")
	old := in.pods(release)
	in.underLoad(func() {
		in.helm("upgrade", "config: {error_pages: {404: {body: no such route}}}")
		in.waitForRollout(release)
	})
	for _, pod := range in.pods(release) {
		require.NotContains(t, []string{old[0].Name, old[1].Name}, pod.Name)
	}
	in.route("later", "app")
	in.waitForCondition("later", "Accepted", metav1.ConditionTrue)
}

func lastStateServesWithoutAPIServer(t *testing.T) {
	in := install(t, "")
	replicas := in.pods(release)
	in.underLoad(func() {
		require.NoError(t, testCluster.KillAPIServer())
		defer func() { require.NoError(t, testCluster.StartAPIServer(t.Context())) }()
		// This is long enough for the leader to give up its Lease.
		in.throughout(10*time.Second, func() error {
			for _, pod := range replicas {
				if _, err := askMetricsPort(pod, "/readyz"); err != nil {
					return err
				}
			}
			return nil
		})
	})
	in.underLoad(func() {
		in.route("later", "app")
		in.waitUntilServed("later", "app")
		in.waitForCondition("later", "Accepted", metav1.ConditionTrue)
	})
	for _, pod := range in.pods(release) {
		require.True(t, cluster.IsReady(&pod))
		require.Zero(t, pod.Status.ContainerStatuses[0].RestartCount)
	}
}
