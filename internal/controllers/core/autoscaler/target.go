package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// resizeAttempts bounds the race with a target's own controller, each of whose writes
// to the status makes the scale that was read out of date.
const resizeAttempts = 5

// targets reads the scale subresource of any kind.
type targets struct {
	client dynamic.Interface
	apis   *apis
}

func newTargets(config *rest.Config, apis *apis) (*targets, error) {
	client, err := dynamic.NewForConfig(config)
	return &targets{client: client, apis: apis}, err
}

// target is one object's scale. It is kept as the server sent it, since an aggregated
// API may serve an older kind of Scale than autoscaling/v1, and wants that back.
type target struct {
	client dynamic.ResourceInterface
	name   string
	scale  *unstructured.Unstructured
}

func (t *targets) get(ctx context.Context, a *autoscaler) (*target, error) {
	ref := a.Spec.ScaleTargetRef
	resources, err := t.apis.resourcesOf(ctx, ref)
	for _, resource := range resources {
		client := t.client.Resource(resource).Namespace(a.Namespace)
		scale, failure := client.Get(ctx, ref.Name, metav1.GetOptions{}, "scale")
		if failure == nil {
			return &target{client: client, name: ref.Name, scale: scale}, nil
		}
		err = cmp.Or(err, failure)
	}
	return nil, fmt.Errorf("reading the scale of spec.scaleTargetRef, %s %s: %w", ref.Kind, ref.Name, err)
}

// replicasIn reads the spec or the status. The server leaves a zero out.
func replicasIn(scale *unstructured.Unstructured, part string) int32 {
	count, _, _ := unstructured.NestedInt64(scale.Object, part, "replicas")
	return int32(min(max(count, 0), math.MaxInt32))
}

func (t *target) selector() (labels.Selector, *problem) {
	text, _, _ := unstructured.NestedString(t.scale.Object, "status", "selector")
	older, _, _ := unstructured.NestedString(t.scale.Object, "status", "targetSelector")
	selector, err := labels.Parse(cmp.Or(text, older))
	switch {
	case err != nil:
		return nil, &problem{reason: reasonInvalidSelector, err: fmt.Errorf("the status.selector of the target's scale is invalid: %w", err)}
	case selector.Empty():
		return nil, &problem{reason: reasonSelectorRequired,
			err: errors.New("the target's scale has no status.selector: a custom kind needs a labelSelectorPath, and a controller that fills it in")}
	}
	return selector, nil
}

// resize fails with a conflict if someone else has resized or replaced the target since it was read.
func (t *target) resize(ctx context.Context, replicas int32) error {
	for scale, attempt := t.scale.DeepCopy(), 1; ; attempt++ {
		if err := unstructured.SetNestedMap(scale.Object, map[string]any{"replicas": int64(replicas)}, "spec"); err != nil {
			return err
		}
		_, refusal := t.client.Update(ctx, scale, metav1.UpdateOptions{}, "scale")
		if !apierrors.IsConflict(refusal) || attempt == resizeAttempts {
			return refusal
		}
		var err error
		if scale, err = t.client.Get(ctx, t.name, metav1.GetOptions{}, "scale"); err != nil {
			return err
		}
		if scale.GetUID() != t.scale.GetUID() || replicasIn(scale, "spec") != replicasIn(t.scale, "spec") {
			return refusal
		}
	}
}
