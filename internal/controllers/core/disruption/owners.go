package disruption

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

var errGone = errors.New("it does not exist: wait for the garbage collector, or delete the pod")

// owner is a controller of pods.
type owner struct {
	uid      types.UID
	replicas int32
	// parent is its own controller, or nil.
	parent *metav1.OwnerReference
}

// finder fails with errGone if the server has no such owner.
type finder func(ctx context.Context, namespace string, reference *metav1.OwnerReference) (owner, error)

// owners learns how many pods their controllers want.
type owners struct {
	// watched has the built-in kinds. Any other is asked for its scale.
	watched map[schema.GroupKind]finder
	scale   finder
}

// resized is told the labels of the pods whose owner has come, gone or been scaled.
type resized func(namespace string, podLabels map[string]string)

func newOwners(loop *manager.Loop, notify resized) (*owners, error) {
	scales, err := newScales(loop)
	if err != nil {
		return nil, err
	}
	apps, core, client := loop.Informers.Apps().V1(), loop.Informers.Core().V1(), loop.Client
	return &owners{scale: scales.find, watched: map[schema.GroupKind]finder{
		{Kind: "ReplicationController"}: watch(loop, notify, core.ReplicationControllers().Informer(), client.CoreV1().ReplicationControllers,
			func(o *v1.ReplicationController) (*int32, *v1.PodTemplateSpec) {
				return o.Spec.Replicas, o.Spec.Template
			}),
		appsKind("ReplicaSet"): watch(loop, notify, apps.ReplicaSets().Informer(), client.AppsV1().ReplicaSets,
			func(o *appsv1.ReplicaSet) (*int32, *v1.PodTemplateSpec) { return o.Spec.Replicas, &o.Spec.Template }),
		appsKind("Deployment"): watch(loop, notify, apps.Deployments().Informer(), client.AppsV1().Deployments,
			func(o *appsv1.Deployment) (*int32, *v1.PodTemplateSpec) { return o.Spec.Replicas, &o.Spec.Template }),
		appsKind("StatefulSet"): watch(loop, notify, apps.StatefulSets().Informer(), client.AppsV1().StatefulSets,
			func(o *appsv1.StatefulSet) (*int32, *v1.PodTemplateSpec) { return o.Spec.Replicas, &o.Spec.Template }),
	}}, nil
}

func appsKind(kind string) schema.GroupKind {
	return schema.GroupKind{Group: appsv1.GroupName, Kind: kind}
}

func kindOf(reference *metav1.OwnerReference) schema.GroupKind {
	kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind()
	// References may be older than the move to apps.
	if kind.Group == "extensions" {
		kind.Group = appsv1.GroupName
	}
	return kind
}

type getter[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
}

// watch follows a built-in kind. Its finder asks the server about what the cache lacks.
func watch[T workload.Object, C getter[T]](loop *manager.Loop, notify resized, informer cache.SharedIndexInformer,
	client func(namespace string) C, spec func(T) (*int32, *v1.PodTemplateSpec),
) finder {
	describe := func(object T) owner {
		replicas, _ := spec(object)
		return owner{object.GetUID(), ptr.Deref(replicas, 0), metav1.GetControllerOfNoCopy(object)}
	}
	manager.Watch(loop, informer, func(before, after T) {
		var none T
		if before != none && after != none && reflect.DeepEqual(describe(before), describe(after)) {
			return
		}
		object := cmp.Or(after, before)
		if _, template := spec(object); template != nil {
			notify(object.GetNamespace(), template.Labels)
		}
	})
	return func(ctx context.Context, namespace string, reference *metav1.OwnerReference) (owner, error) {
		cached, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, reference.Name).String()) // An informer's store never fails.
		if object, found := cached.(T); found && object.GetUID() == reference.UID {
			return describe(object), nil
		}
		object, err := client(namespace).Get(ctx, reference.Name, metav1.GetOptions{})
		if live.Gone(err) || err == nil && object.GetUID() != reference.UID {
			return owner{}, errGone
		} else if err != nil {
			return owner{}, err
		}
		return describe(object), nil
	}
}

func (o *owners) find(ctx context.Context, namespace string, reference *metav1.OwnerReference) (owner, error) {
	kind := kindOf(reference)
	if o.watched[kind] == nil {
		return o.scale(ctx, namespace, reference)
	}
	found, err := o.watched[kind](ctx, namespace, reference)
	if err != nil || kind != appsKind("ReplicaSet") || found.parent == nil || kindOf(found.parent) != appsKind("Deployment") {
		return found, err
	}
	deployment, err := o.watched[appsKind("Deployment")](ctx, namespace, found.parent)
	if errors.Is(err, errGone) {
		return found, nil
	}
	return deployment, err
}
