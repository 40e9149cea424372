package workload

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	appslisters "k8s.io/client-go/listers/apps/v1"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// maxRevisionPrefix leaves room for the hash in a revision's name.
const maxRevisionPrefix = 223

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

// Revisions is an owner's history.
type Revisions struct {
	// Hash labels new pods.
	Hash string
	// Current holds the hash of every revision that means the present template.
	Current sets.Set[string]
	// old holds all revisions but the one behind Hash, oldest first.
	old []*appsv1.ControllerRevision
}

// CollisionError says that another template's revision has the name that a new one
// needs. The owner raises its collision count, which changes the name.
type CollisionError struct{ Name string }

func (e *CollisionError) Error() string {
	return fmt.Sprintf("the ControllerRevision %s holds another template", e.Name)
}

// Record makes the template the owner's newest revision. A revision that means the
// same is renumbered and keeps its hash, whichever manager made it.
func (h *History[O]) Record(ctx context.Context, owner O, template *v1.PodTemplateSpec, collisionCount *int32) (Revisions, error) {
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
	if err != nil {
		return Revisions{}, err
	}
	result.Hash = h.mark(current)
	result.Current.Insert(result.Hash)
	return result, nil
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
	if apierrors.IsNotFound(err) {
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
		return nil, &CollisionError{stored.Name}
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

// restoringPatch is what kubectl applies to roll back. The stock manager compares these
// bytes with its own, so keys must be sorted, as they are when a map is encoded.
func restoringPatch(template *v1.PodTemplateSpec) ([]byte, error) {
	encoded, err := json.Marshal(template)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	if err := json.Unmarshal(encoded, &fields); err != nil {
		return nil, err
	}
	fields["$patch"] = "replace"
	return json.Marshal(map[string]any{"spec": map[string]any{"template": fields}})
}

// holds is false for a revision that cannot be read.
func holds(revision *appsv1.ControllerRevision, template *v1.PodTemplateSpec) bool {
	held, err := templateIn(revision)
	return err == nil && SameTemplate(held, template)
}

func templateIn(revision *appsv1.ControllerRevision) (*v1.PodTemplateSpec, error) {
	var data struct {
		Spec struct {
			Template v1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	err := json.Unmarshal(revision.Data.Raw, &data)
	return &data.Spec.Template, err
}
