package cluster

import (
	"context"
	"encoding/json"
	"fmt"
)

// TraefikControllerName is what a GatewayClass names to be served by Traefik.
const TraefikControllerName = "traefik.io/gateway-controller"

const traefikManifests = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: traefik, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  serviceAccountName: traefik
  containers:
    - name: traefik
      image: %s
      args: %s
      env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      readinessProbe: {httpGet: {path: /ping, port: 9000}}
`

// StartTraefik starts a pod of Traefik, in the default namespace, which serves all Gateways of its
// classes on one address. It is the peer in the benchmark, and a check of the cluster itself.
func (c *Cluster) StartTraefik(ctx context.Context, name string, flags ...string) (*Release, error) {
	args, err := json.Marshal(append([]string{
		"--global.checkNewVersion=false",
		"--global.sendAnonymousUsage=false",
		"--entryPoints.web.address=:80",
		"--entryPoints.web8080.address=:8080",
		"--entryPoints.websecure.address=:443",
		"--entryPoints.traefik.address=:9000",
		"--ping",
		"--providers.kubernetesGateway.statusAddress.ip=$(POD_IP)",
	}, flags...))
	if err != nil {
		return nil, err
	}
	manifests := fmt.Sprintf(traefikManifests, name, traefikImage, args)
	if err := Until(startLimit, func() error { return c.Apply(ctx, "default", manifests) }); err != nil {
		return nil, err
	}
	pod, err := c.WaitUntilReady(ctx, "default", name)
	return &Release{Pod: pod}, err
}
