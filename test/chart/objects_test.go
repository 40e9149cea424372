package chart_test

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tropopause/tropopause/internal/access"
)

type objects []*unstructured.Unstructured

func parse(t *testing.T, documents string) (all objects) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(documents)); ; {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		if len(object.Object) > 0 {
			all = append(all, object)
		}
	}
}

// names gives "KIND NAME" for each object.
func (all objects) names() sets.Set[string] {
	names := sets.New[string]()
	for _, object := range all {
		names.Insert(object.GetKind() + " " + object.GetName())
	}
	return names
}

// find fails the test if the object is missing, or has a field that T lacks.
func find[T any](t *testing.T, all objects, kind, name string) (typed T) {
	t.Helper()
	i := slices.IndexFunc(all, func(o *unstructured.Unstructured) bool { return o.GetKind() == kind && o.GetName() == name })
	if i < 0 {
		t.Fatalf("no %s %s among %v", kind, name, sets.List(all.names()))
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[i].Object, &typed, true); err != nil {
		t.Fatal(err)
	}
	return typed
}

func (all objects) daemonSet(t *testing.T, component string) appsv1.DaemonSet {
	t.Helper()
	for _, object := range all {
		if object.GetKind() == "DaemonSet" && object.GetLabels()["app.kubernetes.io/component"] == component {
			return find[appsv1.DaemonSet](t, all, "DaemonSet", object.GetName())
		}
	}
	t.Fatalf("no DaemonSet of %s", component)
	return appsv1.DaemonSet{}
}

func (all objects) pod(t *testing.T, component string) v1.PodSpec {
	t.Helper()
	return all.daemonSet(t, component).Spec.Template.Spec
}

// grants lists who may do what through the bindings among the objects.
func (all objects) grants(t *testing.T) []string {
	t.Helper()
	grants := sets.New[string]()
	for _, object := range all {
		if !strings.HasSuffix(object.GetKind(), "RoleBinding") {
			continue
		}
		beside := slices.DeleteFunc(slices.Clone(all), func(o *unstructured.Unstructured) bool { return o.GetNamespace() != object.GetNamespace() })
		binding := find[rbacv1.RoleBinding](t, beside, object.GetKind(), object.GetName())
		role := find[rbacv1.Role](t, beside, binding.RoleRef.Kind, binding.RoleRef.Name)
		for _, subject := range binding.Subjects {
			for _, permission := range access.Expand(binding.Namespace, role.Rules...) {
				grants.Insert(fmt.Sprintf("%s/%s %+v", subject.Namespace, subject.Name, permission))
			}
		}
	}
	return sets.List(grants)
}

// argsOutsideThePod returns the container's arguments, with each path replaced by that of the file
// which the pod's volumes put there. host has the node's files, by their paths on the node.
func (all objects) argsOutsideThePod(t *testing.T, pod v1.PodSpec, host map[string]string) []string {
	t.Helper()
	files := map[string]string{}
	for _, mount := range pod.Containers[0].VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })]
		switch {
		case volume.HostPath != nil:
			for onNode, here := range host {
				if rest, ok := strings.CutPrefix(onNode, volume.HostPath.Path); ok {
					files[mount.MountPath+rest] = here
				}
			}
		case volume.Secret != nil && all.names().Has("Secret "+volume.Secret.SecretName):
			data := find[v1.Secret](t, all, "Secret", volume.Secret.SecretName).Data
			for key, content := range data {
				if len(volume.Secret.Items) == 0 {
					files[path.Join(mount.MountPath, key)] = write(t, string(content))
				}
			}
			for _, item := range volume.Secret.Items {
				files[path.Join(mount.MountPath, item.Path)] = write(t, string(data[item.Key]))
			}
		}
	}
	args := slices.Clone(pod.Containers[0].Args)
	for i, arg := range args {
		if flag, value, _ := strings.Cut(arg, "="); path.IsAbs(value) {
			if files[value] == "" {
				t.Fatalf("no volume provides %s", arg)
			}
			args[i] = flag + "=" + files[value]
		}
	}
	return args
}

func environment(pod v1.PodSpec) map[string]string {
	variables := map[string]string{}
	for _, variable := range pod.Containers[0].Env {
		variables[variable.Name] = variable.Value
	}
	return variables
}
