// Package podclaims says which PersistentVolumeClaims a pod names, and which
// pods name a claim.
package podclaims

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/tropopause/tropopause/internal/cacheindex"
)

// Reference is one pod volume that is backed by a claim.
type Reference struct {
	Claim cache.ObjectName
	// Ephemeral is set if the name derives from the pod's. Such a claim is the
	// pod's only if the pod owns it.
	Ephemeral bool
}

// Of lists the claims that a pod names, generic ephemeral volumes included.
func Of(pod *v1.Pod) []Reference {
	var references []Reference
	for i := range pod.Spec.Volumes {
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			references = append(references, Reference{Claim: cache.NewObjectName(pod.Namespace, volume.PersistentVolumeClaim.ClaimName)})
		case volume.Ephemeral != nil:
			references = append(references, Reference{Claim: cache.NewObjectName(pod.Namespace, ephemeral.VolumeClaimName(pod, volume)), Ephemeral: true})
		}
	}
	return references
}

// Means reports whether the pod's reference is to this very claim.
func (r Reference) Means(pod *v1.Pod, claim *v1.PersistentVolumeClaim) bool {
	return r.Claim == cache.MetaObjectToName(claim) && (!r.Ephemeral || ephemeral.VolumeIsForPod(pod, claim) == nil)
}

// Index finds cached pods by the claims that they name.
type Index struct{ pods cacheindex.Index[*v1.Pod] }

// Add indexes a pod informer. All its callers share one index.
func (i *Index) Add(pods cache.SharedIndexInformer) error {
	return i.pods.Add(pods, "podclaims/claim", func(pod *v1.Pod) []string {
		var claims []string
		for _, reference := range Of(pod) {
			claims = append(claims, reference.Claim.String())
		}
		return claims
	})
}

// Get lists the pods that name the claim, in no order.
func (i *Index) Get(claim cache.ObjectName) []*v1.Pod { return i.pods.Get(claim.String()) }
