package workload

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/manager"
)

// statefulHashLabel is where a StatefulSet's revisions carry their hash.
const statefulHashLabel = "controller.kubernetes.io/hash"

// NewStatefulHistory is NewHistory in a StatefulSet's format: a pod's label, and so each
// hash in Revisions, is the whole name of a revision.
func NewStatefulHistory[O Object](loop *manager.Loop, owner OwnerKind[O]) (*History[O], error) {
	h, err := NewHistory(loop, owner)
	h.byName = true
	return h, err
}

// mark is what the revision's pods have in their label.
func (h *History[O]) mark(revision *appsv1.ControllerRevision) string {
	if h.byName {
		return revision.Name
	}
	return hashOf(revision)
}

func (h *History[O]) hashLabel(hash string) (key, value string) {
	if !h.byName {
		return appsv1.ControllerRevisionHashLabelKey, hash
	}
	// The stock manager may take hashes that are different numbers to mean different templates.
	if strings.Trim(hash, "0123456789") == "" {
		hash = "x" + hash[1:]
	}
	return statefulHashLabel, hash
}

// HasOld reports whether the named revision is there, and is not the newest.
func (r Revisions) HasOld(name string) bool { return r.oldNamed(name) != nil }

// OldTemplate reads the template of a revision for which HasOld is true.
func (r Revisions) OldTemplate(name string) (*v1.PodTemplateSpec, error) {
	template, err := templateIn(r.oldNamed(name))
	if err != nil {
		return nil, fmt.Errorf("the ControllerRevision %s holds no pod template: %w", name, err)
	}
	return template, nil
}

func (r Revisions) oldNamed(name string) *appsv1.ControllerRevision {
	for _, revision := range r.old {
		if revision.Name == name {
			return revision
		}
	}
	return nil
}

// Sparing returns a history in which Prune neither counts nor deletes the named revisions.
func (r Revisions) Sparing(names sets.Set[string]) Revisions {
	r.old = slices.DeleteFunc(slices.Clone(r.old), func(revision *appsv1.ControllerRevision) bool { return names.Has(revision.Name) })
	return r
}
