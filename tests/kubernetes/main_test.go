// Package kubernetes tests `evenkeel controller` and the Helm chart on a cluster of its own, with the
// Gateway API's conformance suite and with scenarios that the suite lacks. `make conformance` runs it.
package kubernetes

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"evenkeel.dev/tests/kubernetes/cluster"
)

var (
	selection = flag.String("tests", "all", "names of tests, or of the groups all, conformance, core, extended, scenarios and none")
	patience  = flag.Duration("patience", time.Minute, "how long a test waits for one thing to happen")
	parallel  = flag.Int("parallel", 3*runtime.NumCPU(), "how many tests run at once")
	keep      = flag.Bool("keep", false, "leave the cluster running after the tests, until an interrupt")
	traefik   = flag.Bool("traefik", false, "run the conformance suite against Traefik, to check the cluster itself")
)

var testCluster *cluster.Cluster

func TestMain(m *testing.M) {
	flag.Parse()
	log.SetFlags(0)
	known := slices.Concat([]string{"all", "conformance", "core", "extended", "scenarios", "none"}, conformanceNames(), scenarioNames())
	for _, name := range selectedNames() {
		if !slices.Contains(known, name) {
			log.Fatalf("There is no test or group named %s.", name)
		}
	}
	paths := cluster.Isolate()
	fmt.Println("The logs are in", paths.Logs)
	var err error
	if testCluster, err = cluster.Start(context.Background(), paths, cluster.Options{Audit: true, Traefik: *traefik}); err != nil {
		log.Fatal(err)
	}

	// The suite logs each attempt of each test, so its output goes to a file.
	output := filepath.Join(paths.Logs, "tests.log")
	if os.Stdout, err = os.Create(output); err != nil {
		log.Fatal(err)
	}
	// Tests spend their time waiting, so more run at once than there are cores.
	if err := flag.Set("test.parallel", strconv.Itoa(*parallel)); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if code != 0 {
		printFailures(output)
	}
	if passed := results.printCounts(); passed == 0 {
		code = 1
	}
	if *keep {
		fmt.Fprintf(console, "The cluster runs until you interrupt this. For a shell in it, run %s/enter\n", paths.Logs)
		select {}
	}
	os.Exit(code)
}

func selectedNames() []string {
	return strings.Fields(strings.ReplaceAll(*selection, ",", " "))
}

// isSelected says whether -tests has one of these names: a test's own, and those of its groups.
func isSelected(names ...string) bool {
	return slices.ContainsFunc(selectedNames(), func(name string) bool {
		return name == "all" || slices.Contains(names, name)
	})
}
