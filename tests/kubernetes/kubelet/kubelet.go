// Package kubelet stands in for the kubelet and the container runtime. It runs each pod's one
// container as a local program, in namespaces of its own, with the pod's arguments, environment,
// volumes, service account, user, sysctls, readiness probe and preStop sleep. It applies no resource
// limits, seccomp profiles or liveness probes, and it does not update a volume after the start.
package kubelet

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Zones has the zone of each node. All the nodes are this one process.
var Zones = []string{"a", "b"}

// Config says what a Kubelet runs, and where.
type Config struct {
	Client kubernetes.Interface
	// Address is the address of the nodes and of the API server. The pods' addresses follow it.
	Address netip.Addr
	APIPort int
	// Images maps an image's name, without its tag, to its entry point: a program in Programs.
	Images   map[string][]string
	Programs string
	// State is the directory for volumes, and Logs is the one for the containers' output.
	State, Logs string
	// CertFile and KeyFile are for serving logs to the API server.
	CertFile, KeyFile string
}

// A Kubelet runs the pods of all nodes.
type Kubelet struct {
	Config
	mutex       sync.Mutex
	pods        map[types.UID]*worker
	lastAddress netip.Addr
}

// Start registers the nodes, and runs the pods that are bound to them from then on.
func Start(ctx context.Context, config Config) (*Kubelet, error) {
	k := &Kubelet{Config: config, pods: map[types.UID]*worker{}, lastAddress: config.Address}
	port, err := k.serveLogs()
	if err != nil {
		return nil, err
	}
	for _, zone := range Zones {
		if _, err := k.Client.CoreV1().Nodes().Create(ctx, k.node(zone, port), metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	bound := fields.OneTermNotEqualSelector("spec.nodeName", "")
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(k.Client.CoreV1().RESTClient(), "pods", "", bound),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { k.update(ctx, pod.(*corev1.Pod)) },
			UpdateFunc: func(_, pod any) { k.update(ctx, pod.(*corev1.Pod)) },
			DeleteFunc: k.remove,
		},
	})
	go informer.RunWithContext(ctx)
	return k, nil
}

// PID returns the process that runs the pod's container, or 0 if there is none.
func (k *Kubelet) PID(pod *corev1.Pod) int {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if w := k.pods[pod.UID]; w != nil {
		return int(w.pid.Load())
	}
	return 0
}

// Signal sends a signal to the pod's container.
func (k *Kubelet) Signal(pod *corev1.Pod, signal syscall.Signal) error {
	pid := k.PID(pod)
	if pid == 0 {
		return fmt.Errorf("the pod %s is not running", pod.Name)
	}
	return syscall.Kill(pid, signal)
}

func (k *Kubelet) node(zone string, port int) *corev1.Node {
	name := "node-" + zone
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("1000"),
		corev1.ResourceMemory: resource.MustParse("1Ti"),
		corev1.ResourcePods:   resource.MustParse("1000"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   name,
			Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: zone},
		},
		Status: corev1.NodeStatus{
			Capacity:        capacity,
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: k.Address.String()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(port)}},
		},
	}
}

func (k *Kubelet) update(ctx context.Context, pod *corev1.Pod) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	w := k.pods[pod.UID]
	if w == nil {
		k.lastAddress = k.lastAddress.Next()
		w = newWorker(ctx, k, pod, k.lastAddress)
		k.pods[pod.UID] = w
		go w.run()
	}
	if pod.DeletionTimestamp != nil {
		w.terminate()
	}
}

// remove kills the container of a pod that is gone from the API, as after a forced deletion.
func (k *Kubelet) remove(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	uid := object.(*corev1.Pod).UID
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if w := k.pods[uid]; w != nil {
		w.kill()
		delete(k.pods, uid)
	}
}
