package kubelet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errUnsupportedVolume = errors.New("this kind of volume is not supported")

// writeVolumes fills a directory for each volume, and returns the container's mounts.
// It waits for Secrets and ConfigMaps that do not exist yet.
func (w *worker) writeVolumes(parent string) ([]mount, error) {
	var mounts []mount
	for _, volume := range w.pod.Spec.Volumes {
		directory := filepath.Join(parent, "volumes", volume.Name)
		if err := os.MkdirAll(directory, 0o755); err != nil {
			return nil, err
		}
		for {
			err := w.writeVolume(directory, volume)
			if err == nil {
				break
			}
			if errors.Is(err, errUnsupportedVolume) || w.wanted.Err() != nil {
				return nil, fmt.Errorf("the volume %s: %w", volume.Name, err)
			}
			sleep(w.wanted, 200*time.Millisecond)
		}
		for _, m := range w.container.VolumeMounts {
			if m.Name == volume.Name {
				writable := volume.EmptyDir != nil && !m.ReadOnly
				mounts = append(mounts, mount{source: directory, target: m.MountPath, writable: writable})
			}
		}
	}
	return mounts, nil
}

func (w *worker) writeVolume(directory string, volume corev1.Volume) error {
	switch {
	case volume.EmptyDir != nil:
		return os.Chmod(directory, 0o777)
	case volume.ConfigMap != nil:
		return w.writeConfigMap(directory, volume.ConfigMap.Name, volume.ConfigMap.Items)
	case volume.Secret != nil:
		secret, err := w.kubelet.Client.CoreV1().Secrets(w.pod.Namespace).Get(w.wanted, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return writeKeys(directory, secret.Data, volume.Secret.Items)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if err := w.writeProjection(directory, source); err != nil {
				return err
			}
		}
		return nil
	}
	return errUnsupportedVolume
}

func (w *worker) writeProjection(directory string, source corev1.VolumeProjection) error {
	files := map[string]string{}
	switch {
	case source.ConfigMap != nil:
		return w.writeConfigMap(directory, source.ConfigMap.Name, source.ConfigMap.Items)
	case source.ServiceAccountToken != nil:
		// The token is bound to the pod, so the audit log names the pod. It is never renewed.
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(24 * 60 * 60)),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: w.pod.Name, UID: w.pod.UID},
		}}
		accounts := w.kubelet.Client.CoreV1().ServiceAccounts(w.pod.Namespace)
		issued, err := accounts.CreateToken(w.wanted, w.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		files[source.ServiceAccountToken.Path] = issued.Status.Token
	case source.DownwardAPI != nil:
		for _, item := range source.DownwardAPI.Items {
			if item.FieldRef == nil {
				return errUnsupportedVolume
			}
			value, err := w.field(item.FieldRef.FieldPath)
			if err != nil {
				return errors.Join(errUnsupportedVolume, err)
			}
			files[item.Path] = value
		}
	default:
		return errUnsupportedVolume
	}
	return writeKeys(directory, files, nil)
}

func (w *worker) writeConfigMap(directory, name string, items []corev1.KeyToPath) error {
	configMap, err := w.kubelet.Client.CoreV1().ConfigMaps(w.pod.Namespace).Get(w.wanted, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return writeKeys(directory, configMap.Data, items)
}

// writeKeys writes the keys that items names, or all keys if it names none.
func writeKeys[V string | []byte](directory string, data map[string]V, items []corev1.KeyToPath) error {
	if len(items) == 0 {
		for key := range data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		if err := os.WriteFile(filepath.Join(directory, item.Path), []byte(data[item.Key]), 0o644); err != nil {
			return err
		}
	}
	return nil
}
