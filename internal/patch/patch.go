// Package patch writes the difference between two copies of an object, so that
// fields which this client does not know or did not cache are left alone.
package patch

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// Client is the part of a typed client that patches.
type Client[T metav1.Object] interface {
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
}

// Locked applies the change only if the object is still exactly as in before,
// and fails with a conflict otherwise. Use it when the change depends on what
// was read, and for lists that are replaced whole, such as taints.
func Locked[T metav1.Object](ctx context.Context, client Client[T], before, after T, subresources ...string) (T, error) {
	return send(ctx, client, before, after, "resourceVersion", before.GetResourceVersion(), subresources)
}

// Merged applies the change on top of whatever others have written since, but
// never to another object of the same name.
func Merged[T metav1.Object](ctx context.Context, client Client[T], before, after T, subresources ...string) (T, error) {
	return send(ctx, client, before, after, "uid", string(before.GetUID()), subresources)
}

func send[T metav1.Object](ctx context.Context, client Client[T], before, after T, precondition, value string, subresources []string) (T, error) {
	body, err := difference(before, after, precondition, value)
	if err != nil {
		var none T
		return none, fmt.Errorf("building a patch for %s: %w", before.GetName(), err)
	}
	return client.Patch(ctx, before.GetName(), types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresources...)
}

func difference(before, after any, precondition, value string) ([]byte, error) {
	from, err := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	if err != nil {
		return nil, err
	}
	to, err := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	if err != nil {
		return nil, err
	}
	keepOthersEntries(from, to)
	changes, err := strategicpatch.CreateTwoWayMergeMapPatch(from, to, before)
	if err != nil {
		return nil, err
	}
	if err := unstructured.SetNestedField(changes, value, "metadata", precondition); err != nil {
		return nil, err
	}
	return json.Marshal(changes)
}

// keepOthersEntries makes the removal of the last known entry name that entry.
// Otherwise the patch would null the field, with what others have added since.
func keepOthersEntries(from, to map[string]any) {
	fromMeta, _ := from["metadata"].(map[string]any)
	toMeta, _ := to["metadata"].(map[string]any)
	for field, empty := range map[string]any{"finalizers": []any{}, "labels": map[string]any{}, "annotations": map[string]any{}} {
		if fromMeta[field] != nil && toMeta[field] == nil {
			toMeta[field] = empty
		}
	}
}
