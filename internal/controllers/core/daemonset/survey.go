package daemonset

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/workload"
)

// generationLabel carries the set's template generation. The stock manager takes a pod
// with the right one as up to date whatever its hash, so we must too.
const generationLabel = "pod-template-generation"

// site is one node, as one set sees it.
type site struct {
	node string
	fit  fit
	// pods are oldest first. They include those that are shutting down, until they have stopped.
	pods []*v1.Pod
}

// survey is all that a set's decisions rest on.
type survey struct {
	set *appsv1.DaemonSet
	// current holds the hashes that mean the set's template.
	current sets.Set[string]
	now     time.Time
	// sites holds the nodes that are wanted or have a pod, by name.
	sites []site
	// stranded pods wait for a node that is gone. Those that were bound are the pod garbage collector's.
	stranded []*v1.Pod
}

func newSurvey(set *appsv1.DaemonSet, current sets.Set[string], nodes []*v1.Node, pods []*v1.Pod, now time.Time) *survey {
	byNode := map[string][]*v1.Pod{}
	for _, pod := range pods {
		if node := workload.TargetNode(pod); node != "" && (pod.DeletionTimestamp == nil || !workload.Finished(pod)) {
			byNode[node] = append(byNode[node], pod)
		}
	}
	s, placement := &survey{set: set, current: current, now: now}, placementOf(&set.Spec.Template.Spec)
	for _, node := range nodes {
		here := site{node.Name, placement.on(node), byNode[node.Name]}
		delete(byNode, node.Name)
		if here.fit == wanted || len(here.pods) > 0 {
			slices.SortFunc(here.pods, bySeniority)
			s.sites = append(s.sites, here)
		}
	}
	slices.SortFunc(s.sites, func(a, b site) int { return cmp.Compare(a.node, b.node) })
	for _, pods := range byNode {
		s.stranded = append(s.stranded, only(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil })...)
	}
	return s
}

// bySeniority puts bound pods before unbound ones, and then the older first.
func bySeniority(a, b *v1.Pod) int {
	return cmp.Or(cmp.Compare(b.Spec.NodeName, a.Spec.NodeName), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func only(pods []*v1.Pod, keep func(*v1.Pod) bool) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return !keep(pod) })
}

func (s *survey) updated(pod *v1.Pod) bool {
	generation := s.set.Annotations[appsv1.DeprecatedTemplateGeneration]
	return s.current.Has(pod.Labels[appsv1.ControllerRevisionHashLabelKey]) || generation != "" && pod.Labels[generationLabel] == generation
}

func (s *survey) available(pod *v1.Pod) bool {
	available, _ := workload.Available(pod, s.set.Spec.MinReadySeconds, s.now)
	return available
}

// status also says when time alone will make a pod available, or zero.
func (s *survey) status() (status appsv1.DaemonSetStatus, recheck time.Duration) {
	status = appsv1.DaemonSetStatus{ObservedGeneration: s.set.Generation, CollisionCount: s.set.Status.CollisionCount, Conditions: s.set.Status.Conditions}
	for _, site := range s.sites {
		for _, pod := range site.pods {
			_, left := workload.Available(pod, s.set.Spec.MinReadySeconds, s.now)
			recheck = workload.Sooner(recheck, left)
		}
		if site.fit != wanted {
			status.NumberMisscheduled++
			continue
		}
		status.DesiredNumberScheduled++
		if len(site.pods) == 0 {
			continue
		}
		status.CurrentNumberScheduled++
		if slices.ContainsFunc(site.pods, workload.Ready) {
			status.NumberReady++
		}
		if slices.ContainsFunc(site.pods, s.available) {
			status.NumberAvailable++
		}
		// A node in a surge is not done until its old pod has gone.
		if !slices.ContainsFunc(site.pods, func(pod *v1.Pod) bool { return !s.updated(pod) }) {
			status.UpdatedNumberScheduled++
		}
	}
	status.NumberUnavailable = status.DesiredNumberScheduled - status.NumberAvailable
	return status, recheck
}
