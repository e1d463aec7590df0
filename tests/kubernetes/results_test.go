package kubernetes

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The groups that tests are counted in. A test of a Gateway alone is core for both HTTP and gRPC.
const (
	coreHTTP     = "Core HTTP"
	coreGRPC     = "Core gRPC"
	extendedHTTP = "Extended HTTP"
	extendedGRPC = "Extended gRPC"
	ownScenarios = "Scenarios"
)

// console is the real standard output, which TestMain takes from the tests.
var console = os.Stdout

var results = tally{selected: map[string]int{}, passedIn: map[string]int{}}

// A tally counts the tests that were selected, and how they ended.
type tally struct {
	mutex              sync.Mutex
	selected, passedIn map[string]int
	total              int
	passed, skipped    int
	failed             []string
}

// expect notes that a test is selected. Unless it is recorded later, it counts as failed.
func (r *tally) expect(groups []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.total++
	for _, group := range groups {
		r.selected[group]++
	}
}

// record counts and prints the result of a test that has ended.
func (r *tally) record(t *testing.T, name string, groups []string, started time.Time) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	verdict := "ok"
	switch {
	case t.Failed():
		verdict = "FAILED"
		r.failed = append(r.failed, name)
	case t.Skipped():
		r.skipped++
		fmt.Fprintf(console, "%-7s %s, whose feature is not claimed\n", "skipped", name)
		return
	default:
		r.passed++
		for _, group := range groups {
			r.passedIn[group]++
		}
	}
	fmt.Fprintf(console, "%-7s %s (%.1f s)\n", verdict, name, time.Since(started).Seconds())
}

// printCounts prints the counts, and returns how many tests passed.
func (r *tally) printCounts() int {
	fmt.Fprintln(console)
	if len(r.failed) > 0 {
		slices.Sort(r.failed)
		fmt.Fprintln(console, "Failed:", strings.Join(r.failed, ","))
	}
	for _, group := range []string{ownScenarios, coreHTTP, coreGRPC, extendedHTTP, extendedGRPC} {
		if r.selected[group] > 0 {
			fmt.Fprintf(console, "%s: %d of %d passed\n", group, r.passedIn[group], r.selected[group])
		}
	}
	fmt.Fprintf(console, "%d passed, %d failed, %d skipped\n", r.passed, r.total-r.passed-r.skipped, r.skipped)
	return r.passed
}

// printFailures prints the last that each failed test logged before its clean-up.
func printFailures(path string) {
	content, err := os.ReadFile(path)
	if err != nil {
		fmt.Fprintln(console, err)
		return
	}
	noise := regexp.MustCompile(`: (Deleting|Creating) |^\s+(/|Error Trace:|Test:)|^\s*(FAIL)?$`)
	failures := strings.Split(string(content), "--- FAIL: ")[1:]
	for i, failure := range failures {
		name, _, _ := strings.Cut(failure, " ")
		if i+1 < len(failures) && strings.HasPrefix(failures[i+1], name+"/") {
			// It failed because its subtest did.
			continue
		}
		lines := slices.DeleteFunc(strings.Split(failure, "\n"), noise.MatchString)
		fmt.Fprintf(console, "\n%s\n", lines[0])
		for _, line := range lines[max(1, len(lines)-4):] {
			if line = strings.TrimSpace(line); len(line) > 400 {
				line = line[:100] + " ... " + line[len(line)-300:]
			}
			fmt.Fprintln(console, "   ", line)
		}
	}
	fmt.Fprintln(console, "\nAll their output is in", path)
}
