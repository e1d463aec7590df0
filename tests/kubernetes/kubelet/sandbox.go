package kubelet

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// The main thread stays with the main goroutine, since /proc shows its namespaces as the process's.
func init() { runtime.LockOSThread() }

// A sandbox is a pod's network and mount namespaces. One thread lives in them, and the processes
// that it starts inherit them.
type sandbox struct {
	root  string
	calls chan func()
}

// A mount makes a directory of the node appear in a container.
type mount struct {
	source, target string
	writable       bool
}

// newSandbox makes the namespaces, and a link from the pod's address to the node's.
func newSandbox(root string, node, address netip.Addr) (*sandbox, error) {
	s := &sandbox{root: root, calls: make(chan func())}
	go func() {
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		for call := range s.calls {
			call()
		}
	}()
	var thread int
	err := s.inside(func() error {
		thread = unix.Gettid()
		return unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS)
	})
	link := fmt.Sprintf("pod%x", address.As4())
	if err == nil {
		err = IP(
			fmt.Sprintf("link add %s type veth peer name eth0 netns %d", link, thread),
			fmt.Sprintf("address add %s peer %s dev %s", node, address, link),
			fmt.Sprintf("link set %s up", link))
	}
	if err == nil {
		err = s.inside(func() error {
			return IP("link set lo up", "link set eth0 up",
				fmt.Sprintf("address add %s peer %s dev eth0", address, node),
				fmt.Sprintf("route add default via %s", node))
		})
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sandbox) inside(call func() error) error {
	result := make(chan error)
	s.calls <- func() { result <- call() }
	return <-result
}

func (s *sandbox) close() { close(s.calls) }

// prepare builds the container's root from the node's libraries and the given mounts, and applies
// the pod's host name and sysctls.
func (s *sandbox) prepare(pod *corev1.Pod, mounts []mount) error {
	return s.inside(func() error {
		if err := unix.Sethostname([]byte(pod.Name[:min(len(pod.Name), 63)])); err != nil {
			return err
		}
		for _, sysctl := range pod.Spec.SecurityContext.Sysctls {
			if !strings.HasPrefix(sysctl.Name, "net.") {
				return fmt.Errorf("the sysctl %s is not the network namespace's own", sysctl.Name)
			}
			path := "/proc/sys/" + strings.ReplaceAll(sysctl.Name, ".", "/")
			if err := os.WriteFile(path, []byte(sysctl.Value), 0); err != nil {
				return err
			}
		}
		if err := os.MkdirAll(s.root, 0o755); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", s.root, "tmpfs", 0, "mode=755"); err != nil {
			return err
		}
		var all []mount
		for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc/ssl/certs", "/dev", "/proc", "/sys"} {
			if _, err := os.Stat(path); err == nil {
				all = append(all, mount{source: path, target: path})
			}
		}
		for _, m := range append(all, mounts...) {
			if err := s.bind(m); err != nil {
				return fmt.Errorf("mounting %s: %w", m.target, err)
			}
		}
		security := pod.Spec.Containers[0].SecurityContext
		if security != nil && security.ReadOnlyRootFilesystem != nil && *security.ReadOnlyRootFilesystem {
			return makeReadOnly(s.root, 0)
		}
		return nil
	})
}

func (s *sandbox) bind(m mount) error {
	target := filepath.Join(s.root, m.target)
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if m.writable {
		return nil
	}
	return makeReadOnly(target, unix.AT_RECURSIVE)
}

func makeReadOnly(path string, flags uint) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// start runs the command in the container's root, as the pod's user.
func (s *sandbox) start(command *exec.Cmd, security *corev1.PodSecurityContext) error {
	command.Dir = "/"
	command.SysProcAttr = &syscall.SysProcAttr{Chroot: s.root}
	if security.RunAsUser != nil && hasOtherUsers() {
		user := uint32(*security.RunAsUser)
		command.SysProcAttr.Credential = &syscall.Credential{Uid: user, Gid: user}
	}
	return s.inside(command.Start)
}

// hasOtherUsers is false in a user namespace that an ordinary user made, which maps one user alone.
func hasOtherUsers() bool {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !strings.HasSuffix(string(mapping), " 1\n")
}

// IP runs commands of the `ip` program in the calling thread's network namespace.
func IP(commands ...string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}
