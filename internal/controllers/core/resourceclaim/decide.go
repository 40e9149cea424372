package resourceclaim

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	suffixLength = 5
	// suffixLetters has no vowels, like those of the API server's generated names.
	suffixLetters = "bcdfghjklmnpqrstvwxz2456789"
)

// done is true of a pod that will never run again. Nothing makes it false afterwards, so even
// a stale copy is proof. A deleted pod that has a node may still be using its devices.
func done(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

// needsClaims is false for a nil pod.
func needsClaims(pod *v1.Pod) bool {
	return pod != nil && len(pod.Spec.ResourceClaims) > 0 && pod.DeletionTimestamp == nil && !done(pod)
}

// claimName says which claim an entry of the pod's spec stands for. The name is empty if
// none has been made yet, and also if the pod's status says that none is needed.
func claimName(pod *v1.Pod, entry v1.PodResourceClaim) (name string, needed bool) {
	if entry.ResourceClaimName != nil {
		return *entry.ResourceClaimName, true
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.Name != entry.Name {
			continue
		} else if status.ResourceClaimName == nil {
			return "", false
		}
		return *status.ResourceClaimName, true
	}
	return "", entry.ResourceClaimTemplateName != nil
}

// recordClaim edits the pod's status.
func recordClaim(pod *v1.Pod, entry, claim string) {
	statuses := pod.Status.ResourceClaimStatuses
	if i := slices.IndexFunc(statuses, func(s v1.PodResourceClaimStatus) bool { return s.Name == entry }); i >= 0 {
		statuses[i].ResourceClaimName = &claim
	} else {
		pod.Status.ResourceClaimStatuses = append(pod.Status.ResourceClaimStatuses, v1.PodResourceClaimStatus{Name: entry, ResourceClaimName: &claim})
	}
}

// ownedBy is false for a nil claim.
func ownedBy(claim *resourcev1.ResourceClaim, pod *v1.Pod) bool {
	return claim != nil && claim.Namespace == pod.Namespace && metav1.IsControlledBy(claim, pod)
}

// madeFor is true of a claim that either manager made for this entry, and that can still be used.
func madeFor(claim *resourcev1.ResourceClaim, pod *v1.Pod, entry string) bool {
	return ownedBy(claim, pod) && claim.Annotations[resourcev1.PodResourceClaimAnnotation] == entry && claim.DeletionTimestamp == nil
}

// claimFrom names the claim as the API server would, but with a suffix that is not random:
// repeating a create whose reply was lost then makes no second claim. The suffix is another
// for the replacement of a claim, and for each attempt after a name was taken.
func claimFrom(template *resourcev1.ResourceClaimTemplate, pod *v1.Pod, entry, replaces string, attempt int) *resourcev1.ResourceClaim {
	content, prefix := template.Spec.DeepCopy(), namePrefix(pod.Name, entry)
	digest := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%d", pod.UID, entry, replaces, attempt))
	suffix := digest[:suffixLength]
	for i, b := range suffix {
		suffix[i] = suffixLetters[int(b)%len(suffixLetters)]
	}
	claim := &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: prefix + string(suffix), GenerateName: prefix,
			Labels: content.Labels, Annotations: content.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod"))},
		},
		Spec: content.Spec,
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, resourcev1.PodResourceClaimAnnotation, entry)
	return claim
}

// namePrefix shortens the longer part first, so that both stay recognisable in a name that fits a label.
func namePrefix(pod, entry string) string {
	const room = validation.DNS1123LabelMaxLength - suffixLength - len("--")
	entry = entry[:min(len(entry), max(room/2, room-len(pod)))]
	pod = pod[:min(len(pod), room-len(entry))]
	// A dot may not come before a hyphen.
	return strings.TrimRight(pod, ".") + "-" + entry + "-"
}

func isPod(consumer resourcev1.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup == "" && consumer.Resource == "pods"
}

// needsReservation is true if the pod was given its node without the scheduler, which would
// have made one. The kubelet starts no pod that lacks it.
func needsReservation(claim *resourcev1.ResourceClaim, pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && claim.Status.Allocation != nil && claim.DeletionTimestamp == nil &&
		!slices.ContainsFunc(claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod.UID })
}

// owningPod returns nil for a claim whose controller is not a pod.
func owningPod(claim *resourcev1.ResourceClaim) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod" {
		return owner
	}
	return nil
}

// release is what happens to a claim, in this order.
type release struct {
	// status is nil if it stays as it is.
	status        *resourcev1.ResourceClaimStatus
	dropFinalizer bool
	remove        bool
}

// planRelease is told which consumers still need the claim, and whether a pod that is done owns it.
func planRelease(claim *resourcev1.ResourceClaim, remaining []resourcev1.ResourceClaimConsumerReference, ownerDone bool) (r release) {
	vacated, unused, deleted := len(remaining) < len(claim.Status.ReservedFor), len(remaining) == 0, claim.DeletionTimestamp != nil
	// The finalizer shows that the scheduler made the allocation. It adds that first, so a
	// claim that is merely unused may be about to get its devices or its first consumer.
	r.dropFinalizer = unused && (vacated || deleted) && slices.Contains(claim.Finalizers, resourcev1.Finalizer)
	if vacated || r.dropFinalizer && claim.Status.Allocation != nil {
		r.status = claim.Status.DeepCopy()
		r.status.ReservedFor = remaining
		if r.dropFinalizer {
			r.status.Allocation, r.status.Devices = nil, nil
		}
	}
	r.remove = unused && ownerDone && !deleted
	return r
}
