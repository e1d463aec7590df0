package cluster

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"evenkeel.dev/tests/kubernetes/kubelet"
)

// How long a part of the cluster may take to start on a busy machine.
const startLimit = 2 * time.Minute

// A process is a running program of the control plane.
type process struct {
	command *exec.Cmd
	killed  atomic.Bool
	ended   chan struct{}
}

// run starts a program with a log of its own. If the program ends by itself, so does the whole run.
func (c *Cluster) run(program string, args ...string) (*process, error) {
	path := filepath.Join(c.Logs, program+".log")
	output, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &process{command: exec.Command(program, args...), ended: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = output, output
	// Memory is cheaper here than the collector's time.
	p.command.Env = append(os.Environ(), "GOGC=300")
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		if err := p.command.Wait(); !p.killed.Load() {
			log.Fatalf("%s ended (%v). See %s", program, err, path)
		}
		close(p.ended)
	}()
	return p, nil
}

func (c *Cluster) startEtcd(context.Context) error {
	_, err := c.run("etcd", "--data-dir="+c.state("etcd"), "--unsafe-no-fsync", "--log-level=warn")
	return err
}

// StartAPIServer starts the API server, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) (err error) {
	args := []string{
		"--etcd-servers=http://127.0.0.1:2379",
		"--bind-address=" + NodeAddress.String(),
		"--advertise-address=" + NodeAddress.String(),
		fmt.Sprint("--secure-port=", apiPort),
		"--tls-cert-file=" + c.state("server.crt"),
		"--tls-private-key-file=" + c.state("server.key"),
		"--token-auth-file=" + c.state("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.state("server.key"),
		"--service-account-signing-key-file=" + c.state("server.key"),
		"--service-cluster-ip-range=" + serviceRange,
		"--kubelet-preferred-address-types=InternalIP",
		// No controller runs that would take the taint off a new node.
		"--disable-admission-plugins=TaintNodesByCondition",
		// Pods get their node's zone as a label, as they do by default from Kubernetes 1.35.
		"--feature-gates=PodTopologyLabelsAdmission=true",
	}
	if c.Audit {
		if err := os.WriteFile(c.state("audit.yaml"), []byte(auditPolicy), 0o644); err != nil {
			return err
		}
		args = append(args, "--audit-policy-file="+c.state("audit.yaml"), "--audit-log-path="+c.auditLog())
	}
	if c.apiServer, err = c.run("kube-apiserver", args...); err != nil {
		return err
	}
	return Until(startLimit, func() error {
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// KillAPIServer ends the API server at once, as a crash would.
func (c *Cluster) KillAPIServer() error {
	c.apiServer.killed.Store(true)
	if err := c.apiServer.command.Process.Kill(); err != nil {
		return err
	}
	<-c.apiServer.ended
	return nil
}

func (c *Cluster) startControllers(ctx context.Context) error {
	shared := []string{
		"--kubeconfig=" + c.state("kubeconfig"), "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=500", "--kube-api-burst=500",
	}
	_, schedulerErr := c.run("kube-scheduler", shared...)
	_, managerErr := c.run("kube-controller-manager", append(shared,
		"--root-ca-file="+c.state("server.crt"),
		"--controllers=deployment,replicaset,endpointslice,disruption,namespace,garbagecollector,serviceaccount,root-ca-cert-publisher")...)
	if err := errors.Join(schedulerErr, managerErr); err != nil {
		return err
	}
	return Until(startLimit, func() error {
		return c.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{})
	})
}

// StartKubeProxy makes the Services' cluster IPs work, from pods and from the test.
func (c *Cluster) StartKubeProxy() error {
	_, err := c.run("kube-proxy", "--kubeconfig="+c.state("kubeconfig"), "--proxy-mode=nftables",
		"--hostname-override=node-"+kubelet.Zones[0], "--oom-score-adj=0",
		// With zeros it leaves the machine's connection tracking settings alone.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	return err
}
