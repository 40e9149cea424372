package disruption

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxLookups is the most controllers that one sync asks about at once.
const maxLookups = 32

// census is what the controllers of some pods want.
type census struct {
	replicas int32
	// unmanaged is the first pod that has no controller, or nil.
	unmanaged *v1.Pod
	// unwatched is set if the count may change with no event.
	unwatched bool
}

// count adds each controller once. A Deployment stands in for all its ReplicaSets, so that
// a rollout's surge does not move the budget.
func (o *owners) count(ctx context.Context, pods []*v1.Pod) (census, error) {
	var result census
	var samples []*v1.Pod
	asked := sets.New[types.UID]()
	for _, pod := range pods {
		if reference := metav1.GetControllerOfNoCopy(pod); reference == nil {
			result.unmanaged = cmp.Or(result.unmanaged, pod)
		} else if !asked.Has(reference.UID) {
			asked.Insert(reference.UID)
			samples = append(samples, pod)
			result.unwatched = result.unwatched || o.watched[kindOf(reference)] == nil
		}
	}
	found, err := o.findAll(ctx, samples)
	if err != nil {
		return census{}, err
	}
	var total int64
	counted := sets.New[types.UID]()
	for _, one := range found {
		if !counted.Has(one.uid) {
			counted.Insert(one.uid)
			total += int64(max(one.replicas, 0))
		}
	}
	result.replicas = int32(min(total, math.MaxInt32))
	return result, nil
}

// findAll returns each pod's controller. It asks about one, and then twice as many at a time, so
// that a kind is discovered once and a lasting failure costs little. The error is that of the
// first pod that has one, so it reads the same at each retry and causes no new status.
func (o *owners) findAll(ctx context.Context, pods []*v1.Pod) ([]owner, error) {
	found, errs := make([]owner, len(pods)), make([]error, len(pods))
	for start, size := 0, 1; start < len(pods); start, size = start+size, min(2*size, maxLookups) {
		end := min(start+size, len(pods))
		var lookups sync.WaitGroup
		for i := start; i < end; i++ {
			lookups.Go(func() { found[i], errs[i] = o.find(ctx, pods[i].Namespace, metav1.GetControllerOfNoCopy(pods[i])) })
		}
		lookups.Wait()
		for i := start; i < end; i++ {
			if errs[i] != nil {
				reference := metav1.GetControllerOfNoCopy(pods[i])
				return nil, fmt.Errorf("finding the replicas of %s %s, which controls pod %s: %w", reference.Kind, reference.Name, pods[i].Name, errs[i])
			}
		}
	}
	return found, nil
}
