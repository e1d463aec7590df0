package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// A Request is what the audit log says of one request that a pod made.
type Request struct {
	User, Pod, Verb, URI  string
	Resource, Subresource string
	Received              time.Time
	Status                int
	// Open is true of a watch that has not ended.
	Open bool
}

func (c *Cluster) auditLog() string { return filepath.Join(c.Logs, "audit.log") }

// Requests returns the requests that pods have made to the API server so far.
func (c *Cluster) Requests() ([]Request, error) {
	content, err := os.ReadFile(c.auditLog())
	if err != nil {
		return nil, err
	}
	var requests []Request
	positions := map[string]int{}
	// The last line may still be incomplete.
	for line := range bytes.Lines(content[:bytes.LastIndexByte(content, '\n')+1]) {
		var event struct {
			AuditID, Stage, Verb, RequestURI string
			User                             struct {
				Username string
				Extra    map[string][1]string
			}
			ObjectRef                struct{ Resource, Subresource string }
			ResponseStatus           struct{ Code int }
			RequestReceivedTimestamp time.Time
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		if position, seen := positions[event.AuditID]; seen {
			requests[position].Open = false
			continue
		}
		positions[event.AuditID] = len(requests)
		requests = append(requests, Request{
			User:        event.User.Username,
			Pod:         event.User.Extra["authentication.kubernetes.io/pod-name"][0],
			Verb:        event.Verb,
			URI:         event.RequestURI,
			Resource:    event.ObjectRef.Resource,
			Subresource: event.ObjectRef.Subresource,
			Received:    event.RequestReceivedTimestamp,
			Status:      event.ResponseStatus.Code,
			Open:        event.Stage == "ResponseStarted",
		})
	}
	return requests, nil
}
