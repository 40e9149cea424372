package workload

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// WarnOfOverlap records a Warning if this owner and another of its kind could both select
// the pods of either. Call it once, for a new owner: overlapping owners still work.
func (f *Family[O, D]) WarnOfOverlap(owner O) {
	podLabels := f.owner.PodLabels
	rivals := f.Selecting(owner.GetNamespace(), podLabels(owner))
	// The selector of a Deployment's ReplicaSet has a hash, and so takes in no other's pods.
	if selector, err := f.selector(owner); err == nil && !ofDeployment(owner) {
		for _, other := range f.owners.byPodLabel.Get(f.selectorKey(owner)) {
			if selector.Matches(labels.Set(podLabels(other))) {
				rivals = append(rivals, other)
			}
		}
	}
	var names []string
	for _, other := range rivals {
		// Users do not write those ReplicaSets. If there is anything to mend, a Deployment is told.
		if other.GetUID() != owner.GetUID() && other.GetDeletionTimestamp() == nil && (!ofDeployment(owner) || !ofDeployment(other)) {
			names = append(names, other.GetName())
		}
	}
	if len(names) > 0 {
		f.loop.Events.Eventf(owner, v1.EventTypeWarning, "SelectorOverlap",
			"spec.selector overlaps that of %s %s, so either may adopt an orphan of the other: give each a label of its own",
			f.owner.Kind.Kind, slices.Min(names))
	}
}

func ofDeployment(owner metav1.Object) bool {
	controller := metav1.GetControllerOfNoCopy(owner)
	return controller != nil && controller.Kind == "Deployment"
}
