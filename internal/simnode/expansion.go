package simnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/patch"
)

// finishExpansions polls, as a kubelet does: a node may not watch claims.
func (n *node) finishExpansions(ctx context.Context) (time.Duration, error) {
	var errs []error
	for _, pod := range listOf[*v1.Pod](n.pods) {
		if pod.Status.Phase != v1.PodRunning {
			continue
		}
		for _, claim := range claimsOf(pod) {
			if err := unlessStale(n.finishExpansion(ctx, pod.Namespace, claim)); err != nil {
				errs = append(errs, fmt.Errorf("claim %s/%s: %w", pod.Namespace, claim, err))
			}
		}
	}
	return n.ClaimInterval, errors.Join(errs...)
}

// finishExpansion reports that the filesystem has grown, if the claim waits for that.
func (n *node) finishExpansion(ctx context.Context, namespace, name string) error {
	claims := n.client.CoreV1().PersistentVolumeClaims(namespace)
	claim, err := claims.Get(ctx, name, metav1.GetOptions{})
	if err != nil || claim.Status.AllocatedResourceStatuses[v1.ResourceStorage] != v1.PersistentVolumeClaimNodeResizePending {
		return err
	}
	grown := claim.DeepCopy()
	grown.Status.Capacity = v1.ResourceList{v1.ResourceStorage: *claim.Status.AllocatedResources.Storage()}
	delete(grown.Status.AllocatedResourceStatuses, v1.ResourceStorage)
	grown.Status.Conditions = slices.DeleteFunc(grown.Status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimFileSystemResizePending || c.Type == v1.PersistentVolumeClaimResizing
	})
	_, err = patch.Locked(ctx, claims, claim, grown, "status")
	return err
}
