package kubelet

import (
	"context"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A container that is not ready is probed this often, whatever its period, so that tests wait less.
const unreadyPeriod = 100 * time.Millisecond

// probe reports each change of the container's readiness, for as long as the container runs.
func (w *worker) probe(running context.Context) {
	probe := w.container.ReadinessProbe
	if probe == nil || probe.HTTPGet == nil {
		w.report(true)
		<-running.Done()
		return
	}
	ready := false
	var failures int32
	for running.Err() == nil {
		failures++
		if w.passes(probe) {
			failures = 0
		}
		if now := failures == 0 || ready && failures < probe.FailureThreshold; now != ready {
			ready = now
			w.report(ready)
		}
		if ready {
			sleep(running, time.Duration(probe.PeriodSeconds)*time.Second)
		} else {
			sleep(running, unreadyPeriod)
		}
	}
}

func (w *worker) passes(probe *corev1.Probe) bool {
	port := probe.HTTPGet.Port.IntVal
	for _, named := range w.container.Ports {
		if named.Name != "" && named.Name == probe.HTTPGet.Port.StrVal {
			port = named.ContainerPort
		}
	}
	client := http.Client{
		Timeout:   time.Duration(probe.TimeoutSeconds) * time.Second,
		Transport: &http.Transport{DisableKeepAlives: true},
	}
	response, err := client.Get(fmt.Sprintf("http://%s:%d%s", w.address, port, probe.HTTPGet.Path))
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode < 400
}
