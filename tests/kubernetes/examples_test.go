package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"evenkeel.dev/tests/kubernetes/traffic"
)

// examplesWork applies the files that the manual quotes.
func examplesWork(t *testing.T) {
	example := func(name string) string {
		text, err := os.ReadFile(filepath.Join(testCluster.Repository, "conf/helm/examples", name))
		require.NoError(t, err)
		return string(text)
	}
	in := install(t, example("values.yaml"))
	in.deployBackend("web", "1")
	in.deployBackend("web-canary", "1")
	in.apply("%s", example("route.yaml"))
	in.apply("%s", example("policy.yaml"))

	replica := in.pods(release)[0]
	in.until(func() error {
		response, err := traffic.Get(traffic.NewClient(false), "http://"+replica.Status.PodIP, "shop.example.com")
		if err == nil && !strings.Contains(response.Body, "web-canary-") {
			err = fmt.Errorf("the canary has not answered")
		}
		return err
	})
	in.until(func() error {
		if in.metric(replica, "evenkeel_pool_info", `algorithm="adaptive"`) != 1 {
			return fmt.Errorf("the policy is not in force")
		}
		return nil
	})
}
