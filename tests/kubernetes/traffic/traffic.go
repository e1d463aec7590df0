// Package traffic sends requests to a gateway in the test cluster.
package traffic

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// A Response is an answer with its whole body.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// NewClient returns a client with connections of its own, which it reuses if keepAlive is true.
func NewClient(keepAlive bool) *http.Client {
	return &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: !keepAlive}}
}

// Get requests the URL with the given Host, unless that is empty. An answer other than 200 is
// returned with an error.
func Get(client *http.Client, url, host string) (Response, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return Response{}, err
	}
	request.Host = host
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %.200s", url, response.StatusCode, body)
	}
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}

// An Outcome counts the requests of a load.
type Outcome struct {
	Sent, Failed int
	FirstFailure error
}

// A Load is a steady stream of requests.
type Load struct {
	cancel  context.CancelFunc
	clients sync.WaitGroup
	mutex   sync.Mutex
	outcome Outcome
}

// Start sends requests from two clients for each host: one keeps its connection, and one makes a
// new one each time. A client sends at most one request an interval, until Stop or the context's end.
func Start(ctx context.Context, interval time.Duration, url string, hosts ...string) *Load {
	load := &Load{}
	ctx, load.cancel = context.WithCancel(ctx)
	for _, host := range hosts {
		for _, keepAlive := range []bool{true, false} {
			load.clients.Go(func() {
				client := NewClient(keepAlive)
				defer client.CloseIdleConnections()
				for ticks := time.Tick(interval); ctx.Err() == nil; <-ticks {
					_, err := Get(client, url, host)
					load.count(err)
				}
			})
		}
	}
	return load
}

func (l *Load) count(err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.outcome.Sent++
	if err != nil {
		l.outcome.Failed++
		if l.outcome.FirstFailure == nil {
			l.outcome.FirstFailure = fmt.Errorf("at %s: %w", time.Now().UTC().Format("15:04:05.000"), err)
		}
	}
}

// Stop waits for the requests in flight, and returns the counts.
func (l *Load) Stop() Outcome {
	l.cancel()
	l.clients.Wait()
	return l.outcome
}
