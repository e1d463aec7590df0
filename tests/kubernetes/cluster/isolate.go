package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The variable that carries Paths to the isolated process, and tells it that it is that process.
const pathsVariable = "TEST_CLUSTER_PATHS"

// Paths says where a cluster's inputs and logs are.
type Paths struct {
	// Repository is the top of the checkout.
	Repository string
	// Evenkeel is the binary under test: $EVENKEEL, or else the debug build.
	Evenkeel string
	// Echo is the conformance suite's backend, and Definitions has the Gateway API's standard CRDs.
	Echo, Definitions string
	// Logs is this run's own directory, under target/kubernetes.
	Logs string
}

// Isolate runs this program again in new network, PID and mount namespaces, and exits as it does.
// It returns only in that second process. So a cluster reaches nothing outside, several can run side
// by side, and every process, address and mount ends with the program. Call it from the main goroutine.
func Isolate() Paths {
	var paths Paths
	if encoded := os.Getenv(pathsVariable); encoded != "" {
		if err := json.Unmarshal([]byte(encoded), &paths); err != nil || os.Getpid() != 1 {
			log.Fatalf("%s is set by the test cluster alone", pathsVariable)
		}
		return paths
	}
	paths, err := findPaths()
	if err == nil {
		err = runIsolated(paths)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
	return paths
}

// findPaths runs before the isolation, since Go may have to download modules.
func findPaths() (Paths, error) {
	var failures []error
	askGo := func(args ...string) string {
		command := exec.Command("go", args...)
		command.Stderr = os.Stderr
		output, err := command.Output()
		if err != nil {
			failures = append(failures, fmt.Errorf("go %s: %v", strings.Join(args, " "), err))
		}
		return strings.TrimSpace(string(output))
	}
	repository := filepath.Join(askGo("list", "-m", "-f", "{{.Dir}}"), "../..")
	paths := Paths{
		Repository:  repository,
		Evenkeel:    cmp.Or(os.Getenv("EVENKEEL"), "target/debug/evenkeel"),
		Echo:        askGo("tool", "-n", "echo-basic"),
		Definitions: filepath.Join(askGo("list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"), "config/crd/standard"),
		Logs:        filepath.Join(repository, "target/kubernetes", fmt.Sprint(time.Now().Format("20060102-150405-"), os.Getpid())),
	}
	if len(failures) > 0 {
		return paths, errors.Join(failures...)
	}
	if !filepath.IsAbs(paths.Evenkeel) {
		paths.Evenkeel = filepath.Join(repository, paths.Evenkeel)
	}
	if err := os.MkdirAll(filepath.Join(paths.Logs, "pods"), 0o755); err != nil {
		return paths, err
	}
	// The link is a convenience, for which runs side by side may race.
	latest := filepath.Join(paths.Logs, "../latest")
	_ = os.Remove(latest)
	_ = os.Symlink(filepath.Base(paths.Logs), latest)
	return paths, nil
}

func runIsolated(paths Paths) error {
	encoded, err := json.Marshal(paths)
	if err != nil {
		return err
	}
	state := filepath.Join(paths.Logs, "state")
	// Helm and kubectl get the cluster's own files, and never the user's.
	env := []string{
		fmt.Sprintf("PATH=%s:/usr/sbin:%s/target/tools/bin", os.Getenv("PATH"), paths.Repository),
		"HOME=" + state,
		"KUBECONFIG=" + filepath.Join(state, "kubeconfig"),
	}
	command := exec.Command("/proc/self/exe", os.Args[1:]...)
	command.Env = append([]string{pathsVariable + "=" + string(encoded), "FAST_PATH=" + os.Getenv("FAST_PATH")}, env...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS,
		Pdeathsig:  syscall.SIGKILL,
	}
	namespaces := "--net --pid --mount"
	if os.Getuid() != 0 {
		command.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		command.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		command.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
		namespaces += " --user --preserve-credentials"
	}
	if err := command.Start(); err != nil {
		return fmt.Errorf("making namespaces, which needs root or user namespaces: %w", err)
	}
	enter := filepath.Join(paths.Logs, "enter")
	script := fmt.Sprintf("#!/bin/sh\n# Runs a command, or a shell, in the cluster's namespaces.\n"+
		"exec nsenter --target %d %s env --chdir=\"$PWD\" '%s' \"${@:-bash}\"\n", command.Process.Pid, namespaces, strings.Join(env, "' '"))
	if err := os.WriteFile(enter, []byte(script), 0o755); err != nil {
		return err
	}
	defer os.Remove(enter)
	return command.Wait()
}
