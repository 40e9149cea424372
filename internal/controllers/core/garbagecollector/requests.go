package garbagecollector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/live"
)

// isMissing is true only of a 404 that names the object. Any other comes from a proxy,
// or from a server that does not serve the kind, and says nothing about the object.
func isMissing(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && live.Gone(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// isUnserved takes an error from read, which has already set aside a missing object.
func isUnserved(err error) bool { return live.GoneOrUnserved(err) }

func (c *controller) objects(resource kinds.Resource, namespace string) metadata.ResourceInterface {
	return c.client.Resource(resource.GroupVersionResource).Namespace(namespace)
}

// read returns nil if the object is provably gone.
func (c *controller) read(ctx context.Context, resource kinds.Resource, name cache.ObjectName, uid types.UID) (metav1.Object, error) {
	live, err := c.objects(resource, name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case isMissing(err, name.Name):
		return nil, nil
	case err != nil:
		return nil, err
	case live.UID == "":
		return nil, errors.New("the answer has no UID")
	case live.UID != uid:
		return nil, nil
	}
	return live, nil
}

func (c *controller) existsAnywhere(ctx context.Context, resource kinds.Resource, reference metav1.OwnerReference) (bool, error) {
	namesakes, err := c.objects(resource, metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, reference.Name).String(),
	})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(namesakes.Items, func(o metav1.PartialObjectMetadata) bool { return o.UID == reference.UID }), nil
}

// delete fails with a conflict if the object has changed at all, since it may have a new owner.
func (c *controller) delete(ctx context.Context, o object, policy metav1.DeletionPropagation) error {
	err := c.objects(o.resource, o.GetNamespace()).Delete(ctx, o.GetName(), metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())},
		PropagationPolicy: &policy,
	})
	if err != nil && !isMissing(err, o.GetName()) {
		return fmt.Errorf("deleting %s: %w", o.key(), err)
	}
	return nil
}

// setMetadata replaces a list, and fails with a conflict if the object has changed.
// It is a merge patch because custom resources take no strategic one.
func (c *controller) setMetadata(ctx context.Context, o object, field string, value any) error {
	body, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": o.GetResourceVersion(), field: value}})
	if err == nil {
		_, err = c.objects(o.resource, o.GetNamespace()).Patch(ctx, o.GetName(), types.MergePatchType, body, metav1.PatchOptions{})
	}
	if err != nil && !isMissing(err, o.GetName()) {
		return fmt.Errorf("changing the %s of %s: %w", field, o.key(), err)
	}
	return nil
}
