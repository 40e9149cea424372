package resourcequota

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func scopesOf(q *v1.ResourceQuota) (scopes []v1.ScopedResourceSelectorRequirement) {
	for _, name := range q.Spec.Scopes {
		scopes = append(scopes, v1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: v1.ScopeSelectorOpExists})
	}
	if selector := q.Spec.ScopeSelector; selector != nil {
		scopes = append(scopes, selector.MatchExpressions...)
	}
	return scopes
}

// inScopes is true if the object is in all. No scope holds a kind that it is not about.
func inScopes(object metav1.Object, scopes []v1.ScopedResourceSelectorRequirement) bool {
	return !slices.ContainsFunc(scopes, func(scope v1.ScopedResourceSelectorRequirement) bool {
		switch o := object.(type) {
		case *v1.Pod:
			return !podInScope(o, scope)
		case *v1.PersistentVolumeClaim:
			return scope.ScopeName != v1.ResourceQuotaScopeVolumeAttributesClass || !selects(scope, attributesClasses(o)...)
		}
		return true
	})
}

func podInScope(pod *v1.Pod, scope v1.ScopedResourceSelectorRequirement) bool {
	switch scope.ScopeName {
	case v1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case v1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case v1.ResourceQuotaScopeBestEffort:
		return pod.Status.QOSClass == v1.PodQOSBestEffort
	case v1.ResourceQuotaScopeNotBestEffort:
		return pod.Status.QOSClass != v1.PodQOSBestEffort
	case v1.ResourceQuotaScopePriorityClass:
		return selects(scope, pod.Spec.PriorityClassName)
	case v1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return reachesOtherNamespaces(pod.Spec.Affinity)
	}
	return false
}

// selects is true if any of the classes matches. An object with none is matched as a missing label is.
func selects(scope v1.ScopedResourceSelectorRequirement, classes ...string) bool {
	classes = slices.DeleteFunc(classes, func(class string) bool { return class == "" })
	listed := func(class string) bool { return slices.Contains(scope.Values, class) }
	switch scope.Operator {
	case v1.ScopeSelectorOpExists:
		return len(classes) > 0
	case v1.ScopeSelectorOpDoesNotExist:
		return len(classes) == 0
	case v1.ScopeSelectorOpIn:
		return slices.ContainsFunc(classes, listed)
	case v1.ScopeSelectorOpNotIn:
		return len(classes) == 0 || slices.ContainsFunc(classes, func(class string) bool { return !listed(class) })
	}
	return false
}

// attributesClasses are those that a claim asks for, has, and is changing to.
func attributesClasses(claim *v1.PersistentVolumeClaim) []string {
	return []string{
		ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.ModifyVolumeStatus, v1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
	}
}

func reachesOtherNamespaces(affinity *v1.Affinity) bool {
	if affinity == nil {
		return false
	}
	near, apart := ptr.Deref(affinity.PodAffinity, v1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, v1.PodAntiAffinity{})
	terms := slices.Concat(near.RequiredDuringSchedulingIgnoredDuringExecution, apart.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(near.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(term v1.PodAffinityTerm) bool { return len(term.Namespaces) > 0 || term.NamespaceSelector != nil })
}
