// Bench measures how Evenkeel and Traefik take up changes on the test cluster, and how much memory
// they need for many routes. It prints Markdown. `make bench-kubernetes` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"evenkeel.dev/tests/kubernetes/cluster"
)

var (
	present      = flag.Int("routes", 3000, "how many routes are there while changes are measured")
	samples      = flag.Int("samples", 30, "how many new routes are timed")
	sampleLimit  = flag.Duration("sample-limit", 45*time.Second, "how long to go on timing new routes")
	changes      = flag.Int("changes", 100, "how many routes are added, and how many changes made, under load")
	batch        = flag.Int("batch", 1000, "how many routes are created at once to time their status")
	statusLimit  = flag.Duration("status-limit", 30*time.Second, "how long to wait for that status after the last route is created")
	memoryRoutes = flag.Int("memory-routes", 5000, "how many routes are there while memory is measured")
	alone        = flag.Bool("alone", false, "leave Traefik out")
)

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime)
	if min(*present, *samples, *changes, *batch) < 1 || *memoryRoutes < *present || max(*memoryRoutes, mostRoutes()) > 60000 {
		log.Fatal("Each size must be at least 1, -memory-routes at least -routes, and there can be at most 60000 routes.")
	}
	contenders := []*contender{evenkeel, traefik, unthrottledTraefik}
	if *alone {
		contenders = contenders[:1]
	}
	paths := cluster.Isolate()
	log.Print("The logs are in ", paths.Logs)
	figures := &report{cells: map[string]map[*contender]string{}}
	err := measure(context.Background(), paths, contenders, figures)
	figures.print(contenders)
	if err != nil {
		log.Fatal(err)
	}
}

// mostRoutes returns how many routes there can be while changes are measured.
func mostRoutes() int { return *present + *samples + *changes + *batch }

func measure(ctx context.Context, paths cluster.Paths, contenders []*contender, figures *report) error {
	c, err := cluster.Start(ctx, paths, cluster.Options{Traefik: !*alone})
	if err != nil {
		return err
	}
	r, err := startRoutes(ctx, c)
	if err != nil {
		return err
	}
	log.Printf("Creating %d routes", *present)
	if err := r.growServices(ctx, mostRoutes()); err != nil {
		return err
	}
	if err := r.create(ctx, 0, *present); err != nil {
		return err
	}
	// A contender that fails loses only its own figures.
	var failures []error
	run := func(c *contender, count int, measure func(context.Context, *gateway, *report) error) {
		if err := withGateway(ctx, r, c, count, func(g *gateway) error { return measure(ctx, g, figures) }); err != nil {
			failures = append(failures, fmt.Errorf("%s, with %d routes: %w", c.title, count, err))
		}
	}
	for _, contender := range contenders {
		run(contender, *present, measureChanges)
		if err := r.remove(ctx, *present, mostRoutes()); err != nil {
			return err
		}
	}

	log.Printf("Growing to %d routes", *memoryRoutes)
	if err := r.growServices(ctx, *memoryRoutes); err != nil {
		return err
	}
	if err := r.create(ctx, *present, *memoryRoutes); err != nil {
		return err
	}
	// Traefik goes first, while most routes still have its status. Its throttle has no bearing on a start.
	if !*alone {
		run(traefik, *memoryRoutes, measureMemory)
	}
	run(evenkeel, *memoryRoutes, measureMemory)
	return errors.Join(failures...)
}

func measureChanges(ctx context.Context, g *gateway, figures *report) error {
	c := g.contender
	log.Print("Timing new routes")
	served, written, err := g.timeNewRoutes(ctx, *present, *present+*samples, *sampleLimit)
	if err != nil {
		return err
	}
	next := *present + len(served)
	figures.set(fmt.Sprintf("A new route serves, with %d there: median", *present), c, percentile(served, 50))
	figures.set("90th percentile", c, percentile(served, 90))
	figures.set("Worst", c, percentile(served, 100))
	figures.set("Routes timed", c, fmt.Sprint(len(served)))
	figures.set("The API server's answer to the write alone: median", c, percentile(written, 50))

	log.Print("Changing routes under load")
	outcome, err := g.changeUnderLoad(ctx, next-1, next, next+*changes)
	if err != nil {
		return err
	}
	next += *changes
	figures.set("Failed requests while routes are added and changed", c, fmt.Sprintf("%d of %d", outcome.Failed, outcome.Sent))

	// The throttle delays Traefik's routing, and not its status, so once is enough.
	if c != unthrottledTraefik {
		log.Print("Timing status")
		figure, err := g.timeStatus(ctx, next, next+*batch, *statusLimit)
		if err != nil {
			return err
		}
		figures.set(fmt.Sprintf("Status of %d new routes", *batch), c, figure)
	}
	return nil
}

func measureMemory(_ context.Context, g *gateway, figures *report) error {
	time.Sleep(idleTime)
	steady, err := g.memory("VmRSS")
	if err != nil {
		return err
	}
	peak, err := g.memory("VmHWM")
	if err != nil {
		return err
	}
	figures.set(fmt.Sprintf("Memory at %d routes: steady", *memoryRoutes), g.contender, steady)
	figures.set("Peak", g.contender, peak)
	return nil
}
