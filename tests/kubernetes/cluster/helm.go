package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Chart returns the directory of the Helm chart.
func (c *Cluster) Chart() string { return filepath.Join(c.Repository, "conf/helm/evenkeel") }

// Helm runs a command of helm that takes values, which are given as YAML, and returns its output.
// It sets the image, and the driver that $FAST_PATH chooses.
func (c *Cluster) Helm(ctx context.Context, values string, args ...string) (string, error) {
	args = append(args, "--values=-", "--set=image="+EvenkeelImage)
	if os.Getenv("FAST_PATH") == "false" {
		args = append(args, "--set=config.server.fast_path=false")
	}
	command := exec.CommandContext(ctx, "helm", args...)
	command.Stdin = strings.NewReader(values)
	var complaints bytes.Buffer
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w: %s", args[0], err, &complaints)
	}
	return string(output), nil
}
