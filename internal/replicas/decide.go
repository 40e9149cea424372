package replicas

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/workload"
)

const (
	// freeFailures is how many times over a set's pods may fail within failureMemory
	// before replacements are delayed.
	freeFailures    = 5
	failureMemory   = time.Hour
	maxFailureDelay = 5 * time.Minute
)

// candidate is a pod with its claims to stay. In each, a lower value goes first.
type candidate struct {
	pod *v1.Pod
	// worth is whether it is scheduled, its phase, whether it is ready, and its deletion cost.
	worth [4]int
	// solitude is minus the number of related pods on its node when its turn comes.
	solitude int
	// standing is how long it has been ready, minus its restarts and its sidecars', and its age.
	standing [4]int
}

// inDeletionOrder sorts a set's active pods so that those least missed come first. Related
// holds the pods of the other sets with the same owner.
func inDeletionOrder(active, related []*v1.Pod, now time.Time) []*v1.Pod {
	onNode := map[string]int{}
	for _, pod := range slices.Concat(active, related) {
		if workload.Active(pod) {
			onNode[pod.Spec.NodeName]++
		}
	}
	candidates := make([]candidate, len(active))
	for i, pod := range active {
		candidates[i] = assess(pod, now)
	}
	order := func(a, b candidate) int {
		return cmp.Or(slices.Compare(a.worth[:], b.worth[:]), cmp.Compare(a.solitude, b.solitude),
			slices.Compare(a.standing[:], b.standing[:]), cmp.Compare(a.pod.UID, b.pod.UID))
	}
	// The first sort settles the order within each node, and so how many pods each one leaves behind.
	slices.SortFunc(candidates, order)
	for i := range candidates {
		node := candidates[i].pod.Spec.NodeName
		candidates[i].solitude = -onNode[node]
		onNode[node]--
	}
	slices.SortFunc(candidates, order)
	sorted := make([]*v1.Pod, len(active))
	for i := range candidates {
		sorted[i] = candidates[i].pod
	}
	return sorted
}

func assess(pod *v1.Pod, now time.Time) candidate {
	readySince, ready := workload.ReadySince(pod)
	phase := max(slices.Index([]v1.PodPhase{v1.PodPending, v1.PodUnknown, v1.PodRunning}, pod.Status.Phase), 0)
	cost, err := strconv.ParseInt(pod.Annotations[v1.PodDeletionCost], 10, 32)
	if err != nil {
		cost = 0
	}
	var restarts, sidecarRestarts int32
	for _, status := range pod.Status.ContainerStatuses {
		restarts = max(restarts, status.RestartCount)
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if isSidecar(pod, status.Name) {
			sidecarRestarts = max(sidecarRestarts, status.RestartCount)
		}
	}
	return candidate{
		pod:      pod,
		worth:    [4]int{oneIf(pod.Spec.NodeName != ""), phase, oneIf(ready), int(cost)},
		standing: [4]int{roughAge(readySince, now), -int(restarts), -int(sidecarRestarts), roughAge(pod.CreationTimestamp.Time, now)},
	}
}

func isSidecar(pod *v1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
	})
}

// roughAge is logarithmic, so that among pods of a like age the choice is random, and
// a scale-down does not undo exactly the last scale-up.
func roughAge(since, now time.Time) int {
	if since.IsZero() || !now.After(since) {
		return 0
	}
	return bits.Len64(uint64(now.Sub(since)))
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// failureBackoff says how much longer replacements must wait, and names the pod that failed
// last. Without it, pods that a kubelet rejects would be made as fast as it can reject them.
func failureBackoff(pods []*v1.Pod, replicas int32, now time.Time) (time.Duration, *v1.Pod) {
	var last *v1.Pod
	failures := 0
	for _, pod := range pods {
		if pod.Status.Phase != v1.PodFailed || pod.DeletionTimestamp != nil || now.Sub(pod.CreationTimestamp.Time) > failureMemory {
			continue
		}
		if failures++; last == nil || last.CreationTimestamp.Before(&pod.CreationTimestamp) {
			last = pod
		}
	}
	rounds := failures/int(replicas) - freeFailures
	if rounds < 0 {
		return 0, nil
	}
	delay := min(time.Second<<min(rounds, 16), maxFailureDelay)
	return min(max(last.CreationTimestamp.Add(delay).Sub(now), 0), delay), last
}
