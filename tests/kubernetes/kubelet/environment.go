package kubelet

import (
	"fmt"
	"strings"
)

// environmentAndArguments returns the container's variables, and its arguments with each $(NAME) replaced.
func (w *worker) environmentAndArguments() (env, args []string, err error) {
	env = []string{
		"HOSTNAME=" + w.pod.Name,
		"KUBERNETES_SERVICE_HOST=" + w.kubelet.Address.String(),
		fmt.Sprint("KUBERNETES_SERVICE_PORT=", w.kubelet.APIPort),
	}
	var references []string
	for _, variable := range w.container.Env {
		value := variable.Value
		if from := variable.ValueFrom; from != nil {
			if from.FieldRef == nil {
				return nil, nil, fmt.Errorf("the variable %s is neither a value nor a field", variable.Name)
			}
			if value, err = w.field(from.FieldRef.FieldPath); err != nil {
				return nil, nil, err
			}
		}
		env = append(env, variable.Name+"="+value)
		references = append(references, "$("+variable.Name+")", value)
	}
	replacer := strings.NewReplacer(references...)
	for _, arg := range w.container.Args {
		args = append(args, replacer.Replace(arg))
	}
	return env, args, nil
}

// field returns a value of the downward API.
func (w *worker) field(path string) (string, error) {
	if label, ok := strings.CutPrefix(path, "metadata.labels['"); ok {
		return w.pod.Labels[strings.TrimSuffix(label, "']")], nil
	}
	switch path {
	case "metadata.name":
		return w.pod.Name, nil
	case "metadata.namespace":
		return w.pod.Namespace, nil
	case "status.podIP":
		return w.address.String(), nil
	}
	return "", fmt.Errorf("the field %s is not supported", path)
}
