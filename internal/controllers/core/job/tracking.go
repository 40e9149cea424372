package job

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// patchesAtOnce is the most patches that one sync has in flight.
const patchesAtOnce = 32

// tracked reports whether the pod has the finalizer that keeps it until it is counted.
func tracked(pod *v1.Pod) bool {
	return pod != nil && slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

// withTracking returns a shallow copy of the pod that has the finalizer, or lacks it.
func withTracking(pod *v1.Pod, on bool) *v1.Pod {
	changed := *pod
	changed.Finalizers = slices.DeleteFunc(slices.Clone(pod.Finalizers), func(f string) bool { return f == batchv1.JobTrackingFinalizer })
	if on {
		changed.Finalizers = append(changed.Finalizers, batchv1.JobTrackingFinalizer)
	}
	return &changed
}

// patcher is patch.Locked or patch.Merged.
type patcher func(ctx context.Context, client patch.Client[*v1.Pod], before, after *v1.Pod, subresources ...string) (*v1.Pod, error)

// setTracking adds or removes the finalizer, and returns the pods that are now as asked.
// One that is gone is no error, and one that fails does not hold up the others.
func setTracking(ctx context.Context, loop *manager.Loop, pods []*v1.Pod, on bool, send patcher) ([]*v1.Pod, error) {
	done := make([]*v1.Pod, len(pods))
	var patches errgroup.Group
	patches.SetLimit(patchesAtOnce)
	for i, pod := range pods {
		if tracked(pod) == on {
			done[i] = pod
			continue
		}
		patches.Go(func() error {
			written, err := send(ctx, loop.Client.CoreV1().Pods(pod.Namespace), pod, withTracking(pod, on))
			if live.Gone(err) {
				return nil
			} else if err != nil {
				return fmt.Errorf("changing the finalizers of pod %s: %w", pod.Name, err)
			}
			loop.Wrote(ctx, written)
			done[i] = pod
			return nil
		})
	}
	err := patches.Wait()
	return slices.DeleteFunc(done, func(pod *v1.Pod) bool { return pod == nil }), err
}
