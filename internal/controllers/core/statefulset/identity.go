package statefulset

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func podName(set *appsv1.StatefulSet, ordinal int64) string {
	return set.Name + "-" + strconv.FormatInt(ordinal, 10)
}

func claimName(template *v1.PersistentVolumeClaim, pod string) string {
	return template.Name + "-" + pod
}

// splitOrdinal undoes podName. It refuses web-01, which would be a second pod for one ordinal.
func splitOrdinal(name string) (stem string, ordinal int64, numbered bool) {
	dash := strings.LastIndexByte(name, '-')
	digits := name[dash+1:]
	if dash < 0 || digits == "" || digits[0] < '0' || digits[0] > '9' || digits[0] == '0' && len(digits) > 1 {
		return "", 0, false
	}
	ordinal, err := strconv.ParseInt(digits, 10, 64)
	return name[:dash], ordinal, err == nil
}

func isMember(set *appsv1.StatefulSet, pod *v1.Pod) bool {
	stem, _, numbered := splitOrdinal(pod.Name)
	return numbered && stem == set.Name
}

// ordinalOf needs a member.
func ordinalOf(pod *v1.Pod) int64 {
	_, ordinal, _ := splitOrdinal(pod.Name)
	return ordinal
}

func revisionOf(pod *v1.Pod) string { return pod.Labels[appsv1.ControllerRevisionHashLabelKey] }

// identityLabels are what Services select a single pod by.
func identityLabels(pod *v1.Pod) labels.Set {
	return labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.FormatInt(ordinalOf(pod), 10)}
}

// claimTemplates lists the set's by name. The server allows duplicates, of which the last counts.
func claimTemplates(set *appsv1.StatefulSet) []*v1.PersistentVolumeClaim {
	byName := map[string]*v1.PersistentVolumeClaim{}
	for i := range set.Spec.VolumeClaimTemplates {
		byName[set.Spec.VolumeClaimTemplates[i].Name] = &set.Spec.VolumeClaimTemplates[i]
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *v1.PersistentVolumeClaim) int { return strings.Compare(a.Name, b.Name) })
}

// personalise gives a pod fresh from a template the name, address and claims of an ordinal.
func personalise(pod *v1.Pod, set *appsv1.StatefulSet, ordinal int64, revision string) {
	pod.Name = podName(set, ordinal)
	pod.Labels = labels.Merge(pod.Labels, identityLabels(pod))
	pod.Labels[appsv1.ControllerRevisionHashLabelKey] = revision
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
	var claimed []v1.Volume
	for _, template := range claimTemplates(set) {
		claimed = append(claimed, v1.Volume{Name: template.Name, VolumeSource: v1.VolumeSource{
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claimName(template, pod.Name)},
		}})
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return volume.Name == template.Name })
	}
	pod.Spec.Volumes = slices.Concat(claimed, pod.Spec.Volumes)
}

func usesClaim(pod *v1.Pod, template *v1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claimName(template, pod.Name)
	})
}

// newClaim has no owner but those in the template.
func newClaim(set *appsv1.StatefulSet, template *v1.PersistentVolumeClaim, pod string) *v1.PersistentVolumeClaim {
	template = template.DeepCopy()
	return &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       set.Namespace,
			Name:            claimName(template, pod),
			Labels:          labels.Merge(template.Labels, set.Spec.Selector.MatchLabels),
			Annotations:     template.Annotations,
			Finalizers:      template.Finalizers,
			OwnerReferences: template.OwnerReferences,
		},
		Spec: template.Spec,
	}
}

// spoiled names a change by admission after which the set would make the pod again and again.
func spoiled(sent, admitted *v1.Pod) string {
	switch {
	case admitted.Name != sent.Name:
		return "it has another name"
	case revisionOf(admitted) != revisionOf(sent):
		return "it has lost its label " + appsv1.ControllerRevisionHashLabelKey
	}
	return ""
}
