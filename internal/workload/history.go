package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

const (
	// maxRevisionPrefix leaves room for the hash in a revision's name.
	maxRevisionPrefix = 223
	// spareCollisions is how many hash collisions an owner may have beyond one for each generation.
	// More are no accident, and each could leave a revision behind.
	spareCollisions = 5
)

var errCollision = errors.New("holds another template")

// History is a family whose dependents are ControllerRevisions, each a past or present
// template. The loop must watch them, and needs to get, create, patch and delete them.
type History[O Object] struct {
	*Family[O, *appsv1.ControllerRevision]
	cached appslisters.ControllerRevisionLister
	// byName is set by NewStatefulHistory.
	byName bool
}

// NewHistory is called during Setup.
func NewHistory[O Object](loop *manager.Loop, owner OwnerKind[O]) (*History[O], error) {
	revisions := loop.Informers.Apps().V1().ControllerRevisions()
	family, err := NewFamily(loop, owner, DependentKind[*appsv1.ControllerRevision]{
		Informer: revisions.Informer(),
		Client: func(namespace string) Client[*appsv1.ControllerRevision] {
			return loop.Client.AppsV1().ControllerRevisions(namespace)
		},
	})
	return &History[O]{Family: family, cached: revisions.Lister()}, err
}

// Concerned is Family.Concerned. A deletion also concerns a later owner of the same name,
// which may have been using the revision.
func (h *History[O]) Concerned(before, after *appsv1.ControllerRevision) []cache.ObjectName {
	if after != nil {
		return h.Family.Concerned(before, after)
	}
	if owner := metav1.GetControllerOfNoCopy(before); owner != nil && owner.Kind == h.owner.Kind.Kind {
		return []cache.ObjectName{cache.NewObjectName(before.Namespace, owner.Name)}
	}
	return nil
}

// Revisions is an owner's history.
type Revisions struct {
	// Hash labels new pods.
	Hash string
	// Current holds the hash of every revision that means the present template.
	Current sets.Set[string]
	// old holds all revisions but the one behind Hash, oldest first.
	old []*appsv1.ControllerRevision
}

// Record makes the template the owner's newest revision. A revision that means the
// same is renumbered and keeps its hash, whichever manager made it. If another template's
// has the name that a new one needs, it has the owner store a higher collision count,
// which changes the name. After an error, which may be a manager.Wait, the sync must not act.
func (h *History[O]) Record(
	ctx context.Context, owner O, template *v1.PodTemplateSpec, collisionCount *int32, store func(collisionCount int32) error,
) (Revisions, error) {
	all, err := h.Claim(ctx, owner)
	if err != nil {
		return Revisions{}, err
	}
	slices.SortFunc(all, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Name, b.Name))
	})
	result := Revisions{Current: sets.New[string]()}
	var current *appsv1.ControllerRevision
	for _, revision := range all {
		if holds(revision, template) {
			current = revision
			result.Current.Insert(h.mark(revision))
		}
	}
	result.old = slices.DeleteFunc(all, func(r *appsv1.ControllerRevision) bool { return r == current })
	next := int64(1)
	if n := len(result.old); n > 0 {
		next += result.old[n-1].Revision
	}
	if current == nil {
		current, err = h.create(ctx, owner, template, Hash(template, collisionCount), next)
	} else if current.Revision < next {
		err = h.renumber(ctx, current, next)
	}
	if errors.Is(err, errCollision) {
		return Revisions{}, countCollision(owner, ptr.Deref(collisionCount, 0), store, err)
	} else if err != nil {
		return Revisions{}, err
	}
	result.Hash = h.mark(current)
	result.Current.Insert(result.Hash)
	return result, nil
}

func countCollision[O Object](owner O, count int32, store func(int32) error, collision error) error {
	if int64(count) >= owner.GetGeneration()+spareCollisions {
		return manager.Stuck(manager.Warn(owner, "FailedCreate",
			fmt.Errorf("%w, as did those before it: stop admission from changing ControllerRevisions, and delete that one", collision)))
	}
	return errors.Join(store(count+1), manager.Wait(0, collision.Error()))
}

func (h *History[O]) create(ctx context.Context, owner O, template *v1.PodTemplateSpec, hash string, number int64) (*appsv1.ControllerRevision, error) {
	label, hash := h.hashLabel(hash)
	revision := &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("%.*s-%s", maxRevisionPrefix, owner.GetName(), hash),
			Labels: labels.Merge(template.Labels, labels.Set{label: hash}),
			// kubectl reads the cause of the change from these.
			Annotations:     maps.Clone(owner.GetAnnotations()),
			OwnerReferences: []metav1.OwnerReference{h.Reference(owner)},
		},
		Revision: number,
	}
	var err error
	if revision.Data.Raw, err = restoringPatch(template); err != nil {
		return nil, fmt.Errorf("encoding the template: %w", err)
	}
	stored, err := h.cached.ControllerRevisions(owner.GetNamespace()).Get(revision.Name)
	if live.Gone(err) {
		client := h.loop.Client.AppsV1().ControllerRevisions(owner.GetNamespace())
		if stored, err = client.Create(ctx, revision, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			stored, err = client.Get(ctx, revision.Name, metav1.GetOptions{})
		}
	}
	if NamespaceGone(err) {
		return nil, AwaitNamespace()
	} else if err != nil {
		return nil, manager.Warn(owner, "FailedCreate", fmt.Errorf("creating the ControllerRevision %s: %w", revision.Name, err))
	}
	h.loop.Wrote(ctx, stored)
	if !holds(stored, template) {
		return nil, fmt.Errorf("the ControllerRevision %s %w", stored.Name, errCollision)
	}
	// Admission may have changed the stored labels.
	return revision, nil
}

func (h *History[O]) renumber(ctx context.Context, revision *appsv1.ControllerRevision, number int64) error {
	renumbered := revision.DeepCopy()
	renumbered.Revision = number
	written, err := patch.Locked(ctx, h.dependent.Client(revision.Namespace), revision, renumbered)
	if err != nil {
		return fmt.Errorf("renumbering the ControllerRevision %s: %w", revision.Name, err)
	}
	h.loop.Wrote(ctx, written)
	return nil
}

// Prune deletes old revisions beyond the limit, oldest first, but none that a pod runs.
func (h *History[O]) Prune(ctx context.Context, revisions Revisions, limit int, pods []*v1.Pod) error {
	excess := len(revisions.old) - limit
	if excess <= 0 {
		return nil
	}
	running := sets.New[string]()
	for _, pod := range pods {
		running.Insert(pod.Labels[appsv1.ControllerRevisionHashLabelKey])
	}
	for _, revision := range revisions.old {
		if excess == 0 || running.Has(h.mark(revision)) {
			continue
		}
		if excess--; revision.DeletionTimestamp != nil {
			continue
		}
		if err := h.Delete(ctx, revision); err != nil {
			return err
		}
	}
	return nil
}

// hashOf falls back on the name, as the stock manager does.
func hashOf(revision *appsv1.ControllerRevision) string {
	return cmp.Or(revision.Labels[appsv1.ControllerRevisionHashLabelKey], revision.Name)
}
