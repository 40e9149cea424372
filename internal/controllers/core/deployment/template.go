package deployment

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tropopause/tropopause/internal/workload"
)

const (
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// maxNames is how many ReplicaSets in a row one template may leave behind that do not match it.
	maxNames = 3
)

// split finds the ReplicaSet for the Deployment's template, if there is one, and orders
// the rest by revision. It goes by meaning and not by hash, and takes the oldest of
// equals, so that it agrees with the stock manager.
func split(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) (current *appsv1.ReplicaSet, old []*appsv1.ReplicaSet) {
	old = slices.SortedFunc(slices.Values(sets), func(a, b *appsv1.ReplicaSet) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	i := slices.IndexFunc(old, func(set *appsv1.ReplicaSet) bool { return sameTemplate(d, set) })
	if i < 0 {
		i = slices.IndexFunc(old, func(set *appsv1.ReplicaSet) bool { return alteredByAdmission(d, set) })
	}
	if i >= 0 {
		current = old[i]
		old = slices.Delete(old, i, i+1)
	}
	slices.SortStableFunc(old, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revision(a), revision(b)) })
	return current, old
}

func sameTemplate(d *appsv1.Deployment, set *appsv1.ReplicaSet) bool {
	return workload.SameTemplate(&d.Spec.Template, &set.Spec.Template, hashLabel)
}

// alteredByAdmission reports whether a ReplicaSet with another template was made from
// the Deployment's all the same. Another would only be altered in the same way.
func alteredByAdmission(d *appsv1.Deployment, set *appsv1.ReplicaSet) bool {
	if source, marked := set.Annotations[sourceAnnotation]; marked && source == sourceOf(d, set) {
		return true
	}
	// Until it is marked, its hash tells. Past the first generation the change may be
	// someone's edit, and if its own template has that hash too then this is a collision.
	hash := set.Spec.Template.Labels[hashLabel]
	if set.Generation != 1 || hash != workload.Hash(&d.Spec.Template, d.Status.CollisionCount) {
		return false
	}
	own := set.Spec.Template.DeepCopy()
	delete(own.Labels, hashLabel)
	return hash != workload.Hash(own, d.Status.CollisionCount)
}

// sourceOf includes the name, as kubectl and the stock manager copy annotations between ReplicaSets.
func sourceOf(d *appsv1.Deployment, set *appsv1.ReplicaSet) string {
	return set.Name + "/" + workload.Hash(&d.Spec.Template, nil)
}

func labelledFor(d *appsv1.Deployment, set *appsv1.ReplicaSet) bool {
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(set.Labels))
}

// newReplicaSet has no size yet.
func newReplicaSet(d *appsv1.Deployment, old []*appsv1.ReplicaSet) *appsv1.ReplicaSet {
	hash := workload.Hash(&d.Spec.Template, d.Status.CollisionCount)
	template, selector := d.Spec.Template.DeepCopy(), d.Spec.Selector.DeepCopy()
	template.Labels = labels.Merge(template.Labels, labels.Set{hashLabel: hash})
	selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{hashLabel: hash})
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Name:            nameFor(d, hash),
			Namespace:       d.Namespace,
			Labels:          template.Labels,
			Annotations:     map[string]string{},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
		},
		Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: *template},
	}
	stamp(set, d, old)
	return set
}

func nameFor(d *appsv1.Deployment, hash string) string {
	room := validation.DNS1123SubdomainMaxLength - len("-"+hash)
	return strings.TrimRight(d.Name[:min(len(d.Name), room)], ".") + "-" + hash
}

// outOfNames reports whether the last few names for this template are all taken. That is
// no chance collision: something spoils each ReplicaSet, and would spoil the next.
func outOfNames(d *appsv1.Deployment, taken func(name string) bool) bool {
	for back := range int32(maxNames) {
		earlier := collisions(d) - back
		if earlier < 0 || !taken(nameFor(d, workload.Hash(&d.Spec.Template, &earlier))) {
			return false
		}
	}
	return true
}

func collisions(d *appsv1.Deployment) int32 { return *cmp.Or(d.Status.CollisionCount, new(int32)) }
