package kubelet

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const timeFormat = "2006-01-02T15:04:05.000000Z07:00"

// A logFile takes a container's output, and writes each whole line with the time before it.
type logFile struct {
	file    *os.File
	partial []byte
}

func (l *logFile) Write(output []byte) (int, error) {
	l.partial = append(l.partial, output...)
	whole := bytes.LastIndexByte(l.partial, '\n') + 1
	now := time.Now().UTC().Format(timeFormat)
	var stamped []byte
	for line := range bytes.Lines(l.partial[:whole]) {
		stamped = fmt.Appendf(stamped, "%s %s", now, line)
	}
	l.partial = l.partial[whole:]
	_, err := l.file.Write(stamped)
	return len(output), err
}

func (l *logFile) Close() error { return l.file.Close() }

func (k *Kubelet) logPath(namespace, pod string) string {
	return filepath.Join(k.Logs, namespace+"_"+pod+".log")
}

func (k *Kubelet) openLog(pod *corev1.Pod) (*logFile, error) {
	file, err := os.OpenFile(k.logPath(pod.Namespace, pod.Name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	return &logFile{file: file}, err
}

// serveLogs answers the API server's requests for logs, and returns the port. Of their options it
// supports `sinceTime` alone.
func (k *Kubelet) serveLogs() (int, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(k.Address.String(), "0"))
	if err != nil {
		return 0, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		content, err := os.ReadFile(k.logPath(r.PathValue("namespace"), r.PathValue("pod")))
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		// Without the option this is the zero time, which is before every line.
		since, _ := time.Parse(time.RFC3339, r.FormValue("sinceTime"))
		for line := range strings.Lines(string(content)) {
			stamp, text, _ := strings.Cut(line, " ")
			if written, err := time.Parse(timeFormat, stamp); err == nil && !written.Before(since) {
				io.WriteString(w, text)
			}
		}
	})
	go func() { log.Print(http.ServeTLS(listener, mux, k.CertFile, k.KeyFile)) }()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
