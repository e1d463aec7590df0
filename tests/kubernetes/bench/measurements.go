package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"evenkeel.dev/tests/kubernetes/traffic"
)

const (
	// The pause before each timed route. It keeps Traefik under its own limit on writes.
	samplePause = 500 * time.Millisecond
	// The time between two additions of a route under load, and between two changes.
	changeInterval = 100 * time.Millisecond
	// The time between two requests of each of the load's four clients.
	loadInterval = 5 * time.Millisecond
	// How long a gateway is idle before its steady memory is read.
	idleTime = 10 * time.Second
)

// timeNewRoutes creates routes one at a time, from first up to end or until the limit has passed.
// It returns the sorted times from sending each write to the route's first 200, and to the API server's answer.
func (g *gateway) timeNewRoutes(ctx context.Context, first, end int, limit time.Duration) (served, written []time.Duration, err error) {
	requests := traffic.NewClient(true)
	defer requests.CloseIdleConnections()
	began := time.Now()
	for n := first; n == first || n < end && time.Since(began) < limit; n++ {
		time.Sleep(samplePause)
		if response, _ := traffic.Get(requests, g.url, host(n)); response.Status != http.StatusNotFound {
			return nil, nil, fmt.Errorf("a route that does not exist yet answered %d", response.Status)
		}
		start := time.Now()
		if err := g.Client.Create(ctx, route(n, n)); err != nil {
			return nil, nil, err
		}
		written = append(written, time.Since(start))
		for {
			_, err := traffic.Get(requests, g.url, host(n))
			if err == nil {
				break
			}
			if time.Since(start) > settleLimit {
				return nil, nil, err
			}
			time.Sleep(time.Millisecond)
		}
		served = append(served, time.Since(start))
		if err := g.waitUntilAccepted(settleLimit, n, n+1); err != nil {
			return nil, nil, err
		}
	}
	slices.Sort(served)
	slices.Sort(written)
	return served, written, nil
}

// changeUnderLoad adds the routes from first up to end, and as often moves one route to another
// Service. Meanwhile it sends requests to the route that moves, and to one that never changes.
func (g *gateway) changeUnderLoad(ctx context.Context, moving, first, end int) (traffic.Outcome, error) {
	load := traffic.Start(ctx, loadInterval, g.url, host(moving), host(0))
	err := func() error {
		ticks := time.Tick(changeInterval)
		for n := first; n < end; n++ {
			<-ticks
			if err := g.Client.Patch(ctx, route(moving, n), client.Merge); err != nil {
				return err
			}
			if err := g.Client.Create(ctx, route(n, n)); err != nil {
				return err
			}
		}
		return g.waitUntilServed(first, end)
	}()
	outcome := load.Stop()
	if outcome.Failed > 0 {
		log.Printf("The first failure of %s was %v", g.title, outcome.FirstFailure)
	}
	if err != nil {
		return outcome, err
	}
	return outcome, g.waitUntilAccepted(settleLimit, moving, end)
}

// timeStatus creates routes as fast as the API server takes them, and says when the last was accepted.
func (g *gateway) timeStatus(ctx context.Context, first, end int, limit time.Duration) (string, error) {
	start := time.Now()
	if err := g.create(ctx, first, end); err != nil {
		return "", err
	}
	writing := time.Since(start)
	if g.waitUntilAccepted(limit, first, end) != nil {
		return fmt.Sprintf("%d done after %.0f s", g.countAccepted(g.controller, first, end), time.Since(start).Seconds()), nil
	}
	return fmt.Sprintf("%.1f s, of which creating them took %.1f s", time.Since(start).Seconds(), writing.Seconds()), nil
}

// memory returns a figure of the gateway's /proc/PID/status, such as VmRSS.
func (g *gateway) memory(field string) (string, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.Kubelet.PID(g.release.Pod)))
	if err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	return fmt.Sprintf("%.0f MiB", kibibytes/1024), err
}

// percentile returns the value at the nearest rank of sorted times.
func percentile(sorted []time.Duration, percent int) string {
	rank := (len(sorted)*percent + 99) / 100
	return fmt.Sprintf("%.0f ms", sorted[rank-1].Seconds()*1000)
}
