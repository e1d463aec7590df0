package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
)

// A report is a table with a column for each contender. Its rows are in the order of their first figures.
type report struct {
	rows  []string
	cells map[string]map[*contender]string
}

func (r *report) set(row string, c *contender, figure string) {
	if r.cells[row] == nil {
		r.rows = append(r.rows, row)
		r.cells[row] = map[*contender]string{}
	}
	r.cells[row][c] = figure
}

func (r *report) print(contenders []*contender) {
	fmt.Print("| |")
	for _, c := range contenders {
		fmt.Printf(" %s |", c.title)
	}
	fmt.Printf("\n|---|%s\n", strings.Repeat("---|", len(contenders)))
	for _, row := range r.rows {
		fmt.Printf("| %s |", row)
		for _, c := range contenders {
			fmt.Printf(" %s |", r.cells[row][c])
		}
		fmt.Println()
	}
	fmt.Printf(`
- Kubernetes %s and Traefik %s. The cluster, the load and one gateway at a time share %d cores, and etcd's data is in memory.
- Each route has a host, a Service and an EndpointSlice of its own. The Services of new routes exist beforehand.
- A new route's time runs from sending it to the API server to its first 200, so it includes the API server's own write.
  The routes are created one at a time, each %s after the last one served and had its status.
- Traefik applies at most one change in 2 s by default. "No throttle" sets providersThrottleDuration to 0.
- Under load, one route is added and one is moved to another Service every %s, %d times. Half of the requests are for the route that moves.
- Memory is the resident size of the one process. The peak covers its start, its writes of status and one request for each route.
  The steady figure is read %s later.
- Traefik writes five statuses a second, so the routes that are there at its start are given its status beforehand. Evenkeel writes its own.
`, version("Kubernetes", "kube-apiserver", "--version"), version("Version:", "traefik", "version"),
		runtime.NumCPU(), samplePause, changeInterval, *changes, idleTime)
}

// version returns the rest of the line that has the label in a program's output.
func version(label, program string, args ...string) string {
	output, _ := exec.Command(program, args...).Output()
	_, rest, _ := strings.Cut(string(output), label)
	number, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
	return number
}
