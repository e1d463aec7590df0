// Package cluster runs a Kubernetes cluster for tests: the real etcd, API server, controller manager,
// scheduler and kube-proxy, with a stand-in for the kubelet. It needs no container runtime.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sys/unix"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"evenkeel.dev/tests/kubernetes/kubelet"
)

// The images that the cluster can run.
const (
	EvenkeelImage = "localhost/evenkeel"
	EchoImage     = "registry.k8s.io/gateway-api/echo-basic"
	traefikImage  = "localhost/traefik"
)

const (
	apiPort      = 6443
	serviceRange = "10.96.0.0/16"
)

// NodeAddress is the address of the nodes and the API server, and of the test as pods see it.
var NodeAddress = netip.MustParseAddr("10.244.0.1")

// Options are the choices that differ between the tests and the benchmark.
type Options struct {
	// Audit records each request of a service account, for Requests.
	Audit bool
	// Traefik makes StartTraefik possible.
	Traefik bool
}

// A Cluster is a running cluster. It ends with the process.
type Cluster struct {
	Paths
	Options
	// Client and Clientset act as the cluster's administrator, with no limit on their rate.
	Client    client.WithWatch
	Clientset kubernetes.Interface
	Kubelet   *kubelet.Kubelet
	config    *rest.Config
	apiServer *process
}

// Start starts a cluster with the Gateway API's definitions and the chart's. The paths are from Isolate.
func Start(ctx context.Context, paths Paths, options Options) (*Cluster, error) {
	// The clients' own complaints, as while the API server is stopped, would bury the results.
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	c := &Cluster{Paths: paths, Options: options}
	for _, step := range []func(context.Context) error{
		c.setUpHost, c.copyPrograms, c.writeCredentials, c.connect, c.startEtcd, c.StartAPIServer,
		c.installDefinitions, c.startControllers, c.startKubelet,
	} {
		if err := step(ctx); err != nil {
			return nil, fmt.Errorf("starting the cluster, whose logs are in %s: %w", c.Logs, err)
		}
	}
	return c, nil
}

// state returns a path in the cluster's own file system, which is in memory.
func (c *Cluster) state(name string) string { return filepath.Join(c.Logs, "state", name) }

func (c *Cluster) setUpHost(context.Context) error {
	if os.Getpid() != 1 {
		return errors.New("the process is not isolated")
	}
	// Pods run as other users, who must be able to read their files.
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return errors.Join(
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		os.Mkdir(c.state(""), 0o755),
		unix.Mount("tmpfs", c.state(""), "tmpfs", 0, "mode=755"),
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		// Services need a route, although kube-proxy changes the destination before it is used.
		kubelet.IP("link set lo up", "link add node type bridge", "link set node up",
			fmt.Sprintf("address add %s dev node", NodeAddress),
			fmt.Sprintf("route add %s dev node", serviceRange)))
}

// copyPrograms copies what the pods run, so that a build in the meantime does not change it.
func (c *Cluster) copyPrograms(context.Context) error {
	programs := map[string]string{"evenkeel": c.Evenkeel, "echo": c.Echo, "sh": "sh"}
	if c.Traefik {
		programs["traefik"] = "traefik"
	}
	if err := os.Mkdir(c.state("programs"), 0o755); err != nil {
		return err
	}
	for name, program := range programs {
		path, err := exec.LookPath(program)
		if err != nil {
			return err
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := os.WriteFile(c.state("programs/"+name), content, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) connect(context.Context) (err error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), apiextensionsv1.AddToScheme(kinds), gatewayv1.Install(kinds)); err != nil {
		return err
	}
	if c.Clientset, err = kubernetes.NewForConfig(c.config); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(c.config, client.Options{Scheme: kinds})
	return err
}

func (c *Cluster) startKubelet(ctx context.Context) (err error) {
	c.Kubelet, err = kubelet.Start(ctx, kubelet.Config{
		Client:  c.Clientset,
		Address: NodeAddress,
		APIPort: apiPort,
		Images: map[string][]string{
			EvenkeelImage: {"evenkeel"},
			EchoImage:     {"echo"},
			traefikImage:  {"traefik"},
			// The suite waits for this pod, but only its tests of UDP use it.
			"registry.k8s.io/coredns/coredns": {"sh", "-c", "exec /bin/sleep infinity"},
		},
		Programs: c.state("programs"),
		State:    c.state("pods"),
		Logs:     filepath.Join(c.Logs, "pods"),
		CertFile: c.state("server.crt"),
		KeyFile:  c.state("server.key"),
	})
	return err
}

// Until calls check until it returns nil. If that takes longer than the limit, it returns the last error.
func Until(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
