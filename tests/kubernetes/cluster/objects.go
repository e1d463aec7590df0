package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Decode returns the objects of a YAML stream.
func Decode(manifests string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		var fields map[string]any
		if err := decoder.Decode(&fields); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if fields != nil {
			objects = append(objects, &unstructured.Unstructured{Object: fields})
		}
	}
}

// Apply creates or changes the objects of a YAML stream, in order. Those with no namespace get the given one.
func (c *Cluster) Apply(ctx context.Context, namespace, manifests string) error {
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		err := c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("applying the %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// Inform calls the handler, from one goroutine, with each object of a kind and each later change.
// The list and the object are empty ones of that kind.
func (c *Cluster) Inform(ctx context.Context, list client.ObjectList, object client.Object, handler cache.ResourceEventHandler) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				page := list.DeepCopyObject().(client.ObjectList)
				return page, c.Client.List(ctx, page, &client.ListOptions{Raw: &options, Limit: options.Limit, Continue: options.Continue})
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return c.Client.Watch(ctx, list, &client.ListOptions{Raw: &options})
			},
		},
		ObjectType: object,
		Handler:    handler,
	})
	go informer.RunWithContext(ctx)
}

// IsReady says whether the pod is ready, and not being deleted.
func IsReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

// WaitUntilReady waits for a pod to be ready, and returns it.
func (c *Cluster) WaitUntilReady(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	return pod, Until(startLimit, func() error {
		if err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
			return err
		}
		if !IsReady(pod) {
			return fmt.Errorf("the pod %s is not ready", name)
		}
		return nil
	})
}

func (c *Cluster) installDefinitions(ctx context.Context) error {
	var group errgroup.Group
	for _, directory := range []string{c.Definitions, filepath.Join(c.Chart(), "crds")} {
		paths, err := filepath.Glob(filepath.Join(directory, "*.yaml"))
		if err != nil {
			return err
		}
		for _, path := range paths {
			group.Go(func() error {
				content, err := os.ReadFile(path)
				if err != nil {
					return err
				}
				return c.Apply(ctx, "", string(content))
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return Until(startLimit, func() error {
		var definitions apiextensionsv1.CustomResourceDefinitionList
		if err := c.Client.List(ctx, &definitions); err != nil {
			return err
		}
		for _, definition := range definitions.Items {
			if !apihelpers.IsCRDConditionTrue(&definition, apiextensionsv1.Established) {
				return fmt.Errorf("%s is not established", definition.Name)
			}
		}
		return nil
	})
}
