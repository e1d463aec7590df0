package kubelet

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Where a container finds the programs that stand in for images.
const programsMount = "/image"

// A worker takes one pod from its start to its deletion.
type worker struct {
	kubelet   *Kubelet
	pod       *corev1.Pod
	container *corev1.Container
	address   netip.Addr
	restarts  int32
	pid       atomic.Int64
	// wanted ends when the pod's deletion begins, and exists ends when the pod is gone.
	wanted, exists  context.Context
	terminate, kill context.CancelFunc
}

func newWorker(ctx context.Context, k *Kubelet, pod *corev1.Pod, address netip.Addr) *worker {
	w := &worker{kubelet: k, pod: pod, container: &pod.Spec.Containers[0], address: address}
	w.exists, w.kill = context.WithCancel(ctx)
	w.wanted, w.terminate = context.WithCancel(w.exists)
	return w
}

func (w *worker) run() {
	if err := w.runUntilDeleted(); err != nil && w.wanted.Err() == nil {
		log.Printf("The pod %s/%s cannot run: %v", w.pod.Namespace, w.pod.Name, err)
	}
	<-w.wanted.Done()
	w.retry(func() error {
		options := metav1.NewDeleteOptions(0)
		options.Preconditions = metav1.NewUIDPreconditions(string(w.pod.UID))
		return w.kubelet.Client.CoreV1().Pods(w.pod.Namespace).Delete(w.exists, w.pod.Name, *options)
	})
}

func (w *worker) runUntilDeleted() error {
	directory := filepath.Join(w.kubelet.State, string(w.pod.UID))
	mounts, err := w.writeVolumes(directory)
	if err != nil {
		return err
	}
	box, err := newSandbox(filepath.Join(directory, "root"), w.kubelet.Address, w.address)
	if err != nil {
		return err
	}
	defer box.close()
	if err := box.prepare(w.pod, append(mounts, mount{source: w.kubelet.Programs, target: programsMount})); err != nil {
		return err
	}
	for ; w.wanted.Err() == nil; w.restarts++ {
		if err := w.runContainer(box); err != nil {
			return err
		}
		sleep(w.wanted, time.Second<<min(w.restarts, 8))
	}
	return nil
}

// runContainer runs the container until it exits or the pod is deleted.
func (w *worker) runContainer(box *sandbox) error {
	command, err := w.command()
	if err != nil {
		return err
	}
	output, err := w.kubelet.openLog(w.pod)
	if err != nil {
		return err
	}
	defer output.Close()
	command.Stdout, command.Stderr = output, output
	if err := box.start(command, w.pod.Spec.SecurityContext); err != nil {
		return err
	}
	w.pid.Store(int64(command.Process.Pid))
	running, exited := context.WithCancel(context.Background())
	go func() {
		if err := command.Wait(); w.wanted.Err() == nil {
			log.Printf("The container of %s/%s ended by itself: %v", w.pod.Namespace, w.pod.Name, err)
		}
		w.pid.Store(0)
		exited()
	}()
	go func() {
		select {
		case <-w.wanted.Done():
			w.stop(running, command)
		case <-running.Done():
		}
	}()
	w.report(false)
	w.probe(running)
	w.report(false)
	return nil
}

func (w *worker) command() (*exec.Cmd, error) {
	image, _, _ := strings.Cut(w.container.Image, ":")
	entryPoint, known := w.kubelet.Images[image]
	if !known || len(w.container.Command) > 0 || len(w.pod.Spec.Containers)+len(w.pod.Spec.InitContainers) > 1 {
		return nil, fmt.Errorf("only the entry point of one known image can run, and the image is %s", image)
	}
	env, args, err := w.environmentAndArguments()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(programsMount, entryPoint[0])
	return &exec.Cmd{Path: path, Args: append(entryPoint[:len(entryPoint):len(entryPoint)], args...), Env: env}, nil
}

// stop ends the container as a kubelet does: the preStop sleep, SIGTERM, and at last SIGKILL.
func (w *worker) stop(running context.Context, command *exec.Cmd) {
	grace, cancel := context.WithTimeout(w.exists, time.Duration(*w.pod.Spec.TerminationGracePeriodSeconds)*time.Second)
	defer cancel()
	context.AfterFunc(running, cancel)
	if hooks := w.container.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		sleep(grace, time.Duration(hooks.PreStop.Sleep.Seconds)*time.Second)
	}
	// Both signals fail only if the process has ended already.
	if grace.Err() == nil {
		_ = command.Process.Signal(syscall.SIGTERM)
	}
	<-grace.Done()
	_ = command.Process.Kill()
}

// report writes the pod's status.
func (w *worker) report(ready bool) {
	now := metav1.Now()
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: now}
	if ready {
		condition.Status = corev1.ConditionTrue
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": w.pod.UID},
		"status": corev1.PodStatus{
			Phase:      corev1.PodRunning,
			HostIP:     w.kubelet.Address.String(),
			PodIP:      w.address.String(),
			PodIPs:     []corev1.PodIP{{IP: w.address.String()}},
			Conditions: []corev1.PodCondition{condition},
			ContainerStatuses: []corev1.ContainerStatus{{
				Name:         w.container.Name,
				Image:        w.container.Image,
				Ready:        ready,
				RestartCount: w.restarts,
				State:        corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
			}},
		},
	})
	if err != nil {
		panic(err)
	}
	w.retry(func() error {
		pods := w.kubelet.Client.CoreV1().Pods(w.pod.Namespace)
		_, err := pods.Patch(w.exists, w.pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// retry repeats a write until it succeeds or the pod is gone, since the API server may be away.
func (w *worker) retry(write func() error) {
	for w.exists.Err() == nil {
		if err := write(); err == nil || apierrors.IsNotFound(err) {
			return
		}
		sleep(w.exists, 200*time.Millisecond)
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
