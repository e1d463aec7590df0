package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"evenkeel.dev/tests/kubernetes/cluster"
	"evenkeel.dev/tests/kubernetes/kubelet"
)

const (
	namespace   = "default"
	gatewayName = "bench"
	backendPort = 8080
	// How many writes are under way at once when many objects are made.
	writers = 8
)

// routes makes numbered routes and Services, and follows the routes' status.
// Route N has the host rN.test. Service N has one endpoint, with an address of its own.
type routes struct {
	*cluster.Cluster
	services int
	mutex    sync.Mutex
	// accepted has, for each route's name, the controllers that have accepted its current generation.
	accepted map[string][]string
}

func startRoutes(ctx context.Context, c *cluster.Cluster) (*routes, error) {
	// One server of this process answers at all the endpoints' addresses.
	if err := kubelet.IP("route add local 10.128.0.0/16 dev lo"); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(":", backendPort))
	if err != nil {
		return nil, err
	}
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	r := &routes{Cluster: c, accepted: map[string][]string{}}
	c.Inform(ctx, &gatewayv1.HTTPRouteList{}, &gatewayv1.HTTPRoute{}, cache.ResourceEventHandlerFuncs{
		AddFunc:    r.note,
		UpdateFunc: func(_, route any) { r.note(route) },
		DeleteFunc: r.forget,
	})
	return r, nil
}

func (r *routes) note(object any) {
	route := object.(*gatewayv1.HTTPRoute)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.accepted, route.Name)
	for _, parent := range route.Status.Parents {
		condition := meta.FindStatusCondition(parent.Conditions, "Accepted")
		if condition != nil && condition.Status == metav1.ConditionTrue && condition.ObservedGeneration == route.Generation {
			r.accepted[route.Name] = append(r.accepted[route.Name], string(parent.ControllerName))
		}
	}
}

func (r *routes) forget(object any) {
	if route, ok := object.(*gatewayv1.HTTPRoute); ok {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		delete(r.accepted, route.Name)
	}
}

// countAccepted returns how many of the routes from first up to end the controller has accepted.
func (r *routes) countAccepted(controller string, first, end int) (count int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for n := first; n < end; n++ {
		if slices.Contains(r.accepted[name(n)], controller) {
			count++
		}
	}
	return count
}

func name(n int) string { return fmt.Sprint("r", n) }
func host(n int) string { return name(n) + ".test" }

func route(n, service int) *gatewayv1.HTTPRoute {
	backend := gatewayv1.BackendObjectReference{Name: gatewayv1.ObjectName(name(service)), Port: new(gatewayv1.PortNumber(80))}
	return &gatewayv1.HTTPRoute{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name(n)},
		Spec: gatewayv1.HTTPRouteSpec{
			CommonRouteSpec: gatewayv1.CommonRouteSpec{ParentRefs: []gatewayv1.ParentReference{{Name: gatewayName}}},
			Hostnames:       []gatewayv1.Hostname{gatewayv1.Hostname(host(n))},
			Rules: []gatewayv1.HTTPRouteRule{{
				BackendRefs: []gatewayv1.HTTPBackendRef{{BackendRef: gatewayv1.BackendRef{BackendObjectReference: backend}}},
			}},
		},
	}
}

// growServices makes Services, with their EndpointSlices, until there are that many.
func (r *routes) growServices(ctx context.Context, count int) error {
	first := r.services
	r.services = max(first, count)
	return forEach(first, count, func(n int) error {
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name(n)},
			Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
		}
		if err := r.Client.Create(ctx, service); err != nil {
			return err
		}
		address := netip.AddrFrom4([4]byte{10, 128, byte(n / 250), byte(n%250 + 1)})
		return r.Client.Create(ctx, &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name(n), Labels: map[string]string{discoveryv1.LabelServiceName: name(n)}},
			AddressType: discoveryv1.AddressTypeIPv4,
			Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(backendPort))}},
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		})
	})
}

// create makes the routes from first up to end, each to the Service of its own number.
func (r *routes) create(ctx context.Context, first, end int) error {
	return forEach(first, end, func(n int) error { return r.Client.Create(ctx, route(n, n)) })
}

// writeTraefikStatus gives the routes up to end the status that Traefik would give them. Traefik
// writes five a second, and serves nothing until it has written them all.
func (r *routes) writeTraefikStatus(ctx context.Context, end int) error {
	const status = `{"status": {"parents": [{"controllerName": %[1]q,
		"parentRef": {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": %[2]q},
		"conditions": [
			{"type": "Accepted", "reason": "Accepted", %[3]s},
			{"type": "ResolvedRefs", "reason": "ResolvedRefs", %[3]s}]}]}}`
	const rest = `"status": "True", "message": "", "observedGeneration": 1, "lastTransitionTime": "2000-01-01T00:00:00Z"`
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, status, cluster.TraefikControllerName, gatewayName, rest))
	return forEach(0, end, func(n int) error {
		if r.countAccepted(cluster.TraefikControllerName, n, n+1) == 1 {
			return nil
		}
		return r.Client.Status().Patch(ctx, route(n, n), patch)
	})
}

// remove deletes those of the routes from first up to end that exist.
func (r *routes) remove(ctx context.Context, first, end int) error {
	return forEach(first, end, func(n int) error { return client.IgnoreNotFound(r.Client.Delete(ctx, route(n, n))) })
}

func forEach(first, end int, action func(int) error) error {
	var group errgroup.Group
	group.SetLimit(writers)
	for n := first; n < end; n++ {
		group.Go(func() error { return action(n) })
	}
	return group.Wait()
}
