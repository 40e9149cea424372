package looptest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
)

// wipe removes all that a test made, finalizers notwithstanding.
func (e *Env) wipe() {
	ctx := context.WithoutCancel(e.t.Context())
	client := Must(metadata.NewForConfig(e.Config))(e.t)
	e.Eventually("the cluster is empty again", func() error {
		// A broken aggregated API is among the things that a test may leave.
		lists, err := e.Client.Discovery().ServerPreferredResources()
		if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
			return err
		}
		resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists))
		if err != nil {
			return err
		}
		var left error
		namespaces := v1.SchemeGroupVersion.WithResource("namespaces")
		delete(resources, namespaces)
		for resource := range resources {
			if err := e.wipeResource(ctx, client, resource); err != nil {
				left = fmt.Errorf("%s: %w", resource.Resource, err)
			}
		}
		if left != nil {
			return left
		}
		// Nothing can be patched in a namespace that is gone.
		return e.wipeResource(ctx, client, namespaces)
	})
}

func (e *Env) wipeResource(ctx context.Context, client metadata.Interface, resource schema.GroupVersionResource) error {
	list, err := client.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, object := range list.Items {
		if outlivesTests(&object) {
			continue
		}
		objects := client.Resource(resource).Namespace(object.Namespace)
		err := objects.Delete(ctx, object.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
		if err == nil && len(object.Finalizers) > 0 {
			_, err = objects.Patch(ctx, object.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		}
		if resource.Resource == "namespaces" {
			err = e.finalizeNamespace(ctx, object.Name)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (e *Env) finalizeNamespace(ctx context.Context, name string) error {
	namespaces := e.Client.CoreV1().Namespaces()
	namespace, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	namespace.Spec.Finalizers = nil
	if _, err = namespaces.Finalize(ctx, namespace, metav1.UpdateOptions{}); err != nil {
		return err
	}
	return namespaces.Delete(ctx, name, metav1.DeleteOptions{})
}

// outlivesTests is true of what the API server made, and of generated RBAC.
func outlivesTests(object *metav1.PartialObjectMetadata) bool {
	if object.Labels["app.kubernetes.io/part-of"] == "tropopause" || object.Labels["kube-aggregator.kubernetes.io/automanaged"] != "" {
		return true
	}
	return slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && (entry.Manager == "kube-apiserver" || strings.HasPrefix(entry.Manager, "api-priority-and-fairness"))
	})
}
