package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"evenkeel.dev/tests/kubernetes/cluster"
	"evenkeel.dev/tests/kubernetes/traffic"
)

// How long a gateway may take over anything that is not being timed.
const settleLimit = 3 * time.Minute

const gatewayManifests = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: %[1]s}
spec: {controllerName: %[2]s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: %[3]s}
spec:
  gatewayClassName: %[1]s
  listeners: [{name: http, port: 80, protocol: HTTP}]
`

// A contender is an implementation with its settings.
type contender struct {
	title, class, controller string
	flags                    []string
}

var (
	evenkeel           = &contender{title: "Evenkeel", class: "evenkeel", controller: cluster.ControllerName}
	traefik            = &contender{title: "Traefik", class: "traefik", controller: cluster.TraefikControllerName}
	unthrottledTraefik = &contender{
		title: "Traefik, no throttle", class: "traefik", controller: cluster.TraefikControllerName,
		flags: []string{"--providers.providersThrottleDuration=0"},
	}
)

// A gateway is the one running pod of a contender.
type gateway struct {
	*contender
	*routes
	release *cluster.Release
	url     string
}

var podsStarted int

// withGateway hands the Gateway to a new pod of the contender, and waits until that pod has accepted
// all the routes and answered a request for each. It then measures, and ends the pod.
func withGateway(ctx context.Context, r *routes, c *contender, count int, measure func(*gateway) error) (err error) {
	log.Printf("Starting %s with %d routes", c.title, count)
	if err := r.Apply(ctx, namespace, fmt.Sprintf(gatewayManifests, c.class, c.controller, gatewayName)); err != nil {
		return err
	}
	podsStarted++
	podName := fmt.Sprint(c.class, "-", podsStarted)
	g := &gateway{contender: c, routes: r}
	if c == evenkeel {
		// Traefik has no access log by default.
		g.release, err = r.StartEvenkeel(ctx, podName, types.NamespacedName{Namespace: namespace, Name: gatewayName}, "config.access_log=null")
	} else if err = r.writeTraefikStatus(ctx, count); err == nil {
		g.release, err = r.StartTraefik(ctx, podName, c.flags...)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Remove(ctx, g.release)) }()
	pod, err := r.WaitUntilReady(ctx, namespace, podName)
	if err != nil {
		return err
	}
	g.url = "http://" + pod.Status.PodIP
	if err := g.waitUntilAccepted(settleLimit, 0, count); err != nil {
		return err
	}
	if err := g.waitUntilServed(0, count); err != nil {
		return err
	}
	return measure(g)
}

func (g *gateway) waitUntilAccepted(limit time.Duration, first, end int) error {
	return cluster.Until(limit, func() error {
		if accepted := g.countAccepted(g.controller, first, end); accepted < end-first {
			return fmt.Errorf("%s has accepted %d of %d routes", g.title, accepted, end-first)
		}
		return nil
	})
}

func (g *gateway) waitUntilServed(first, end int) error {
	client := traffic.NewClient(true)
	defer client.CloseIdleConnections()
	return cluster.Until(settleLimit, func() error {
		for ; first < end; first++ {
			if _, err := traffic.Get(client, g.url, host(first)); err != nil {
				return err
			}
		}
		return nil
	})
}
