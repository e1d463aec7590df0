package cluster

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ControllerName is what a GatewayClass names to be served by Evenkeel.
const ControllerName = "evenkeel.dev/gateway-controller"

// StaticAddress is the one address that the operator grants to a Gateway that asks for it. It is for
// the Gateway's status alone, and no traffic reaches it.
const StaticAddress = "10.245.0.1"

// The chart's values for one Gateway that exists already. Its address is its pod's, so that it
// needs no Service whose ports follow the listeners.
const gatewayValues = `
gatewayClass: {create: false}
gateway: {create: false, name: %q, statusAddresses: [$(POD_IP)]}
env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
disruptionBudget: {enabled: false}
service: {type: ClusterIP}
`

// A Release is the chart's objects for one Gateway, with one pod in place of the Deployment.
type Release struct {
	Pod     *corev1.Pod
	objects []client.Object
}

// StartEvenkeel starts the chart's pod, under the chart's roles, for a Gateway. The name must be new.
// Each setting overrides one of the chart's values, as KEY=VALUE.
func (c *Cluster) StartEvenkeel(ctx context.Context, name string, gateway types.NamespacedName, settings ...string) (*Release, error) {
	args := []string{"template", name, c.Chart(), "--namespace=" + gateway.Namespace, "--kube-version=1.34.0"}
	for _, setting := range settings {
		args = append(args, "--set="+setting)
	}
	manifests, err := c.Helm(ctx, fmt.Sprintf(gatewayValues, gateway.Name), args...)
	if err != nil {
		return nil, err
	}
	objects, err := Decode(manifests)
	if err != nil {
		return nil, err
	}
	release := &Release{}
	for _, rendered := range objects {
		var object client.Object = rendered
		if rendered.GetKind() == "Deployment" {
			var deployment appsv1.Deployment
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(rendered.Object, &deployment); err != nil {
				return nil, err
			}
			release.Pod = &corev1.Pod{ObjectMeta: deployment.ObjectMeta, Spec: deployment.Spec.Template.Spec}
			object = release.Pod
		}
		// The API server refuses a pod until it has seen the pod's service account.
		if err := Until(startLimit, func() error { return c.Client.Create(ctx, object) }); err != nil {
			return nil, err
		}
		release.objects = append(release.objects, object)
	}
	lease := metav1.ObjectMeta{Namespace: gateway.Namespace, Name: "evenkeel-" + gateway.Name}
	release.objects = append(release.objects, &coordinationv1.Lease{ObjectMeta: lease})
	return release, nil
}

// Remove kills the release's pod, and deletes its other objects.
func (c *Cluster) Remove(ctx context.Context, release *Release) error {
	failures := []error{client.IgnoreNotFound(c.Client.Delete(ctx, release.Pod, client.GracePeriodSeconds(0)))}
	failures = append(failures, Until(startLimit, func() error {
		if c.Kubelet.PID(release.Pod) != 0 {
			return errors.New("the pod still runs")
		}
		return nil
	}))
	for _, object := range release.objects {
		failures = append(failures, client.IgnoreNotFound(c.Client.Delete(ctx, object)))
	}
	return errors.Join(failures...)
}

// ServeGateways does what a cluster's operator would: from now on, each Gateway of the class has a
// release of its own for as long as it exists.
func (c *Cluster) ServeGateways(ctx context.Context, class string) {
	// Gateways of one name take turns, since they share a Lease.
	turns := map[types.NamespacedName]*sync.Mutex{}
	deleted := map[types.UID]chan struct{}{}
	add := func(object any) {
		gateway := object.(*gatewayv1.Gateway)
		if string(gateway.Spec.GatewayClassName) != class || deleted[gateway.UID] != nil {
			return
		}
		key := client.ObjectKeyFromObject(gateway)
		if turns[key] == nil {
			turns[key] = &sync.Mutex{}
		}
		turn := turns[key]
		gone := make(chan struct{})
		deleted[gateway.UID] = gone
		go func() {
			turn.Lock()
			defer turn.Unlock()
			// Helm allows a release's name 53 characters.
			name := fmt.Sprintf("%s-%.5s", strings.TrimRight(fmt.Sprintf("%.47s", key.Name), "-."), gateway.UID)
			var settings []string
			if slices.ContainsFunc(gateway.Spec.Addresses, func(a gatewayv1.GatewaySpecAddress) bool { return a.Value == StaticAddress }) {
				settings = append(settings, "gateway.statusAddresses={"+StaticAddress+"}")
			}
			release, err := c.StartEvenkeel(ctx, name, key, settings...)
			if err == nil {
				<-gone
				err = c.Remove(ctx, release)
			}
			if err != nil {
				log.Printf("Serving the Gateway %s: %v", key, err)
			}
		}()
	}
	remove := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		uid := object.(*gatewayv1.Gateway).UID
		if gone := deleted[uid]; gone != nil {
			close(gone)
			delete(deleted, uid)
		}
	}
	c.Inform(ctx, &gatewayv1.GatewayList{}, &gatewayv1.Gateway{}, cache.ResourceEventHandlerFuncs{AddFunc: add, DeleteFunc: remove})
}
