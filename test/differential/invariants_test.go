package differential

import (
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The invariants.
const (
	neverTooMany       = "a set has no more pods than it wants"
	deploymentSurge    = "a Deployment keeps to maxSurge"
	deploymentDowntime = "a Deployment keeps to maxUnavailable"
	recreateAlone      = "Recreate runs one revision at a time"
	daemonSurge        = "a DaemonSet keeps to maxSurge"
	daemonDowntime     = "a DaemonSet keeps to maxUnavailable"
	rangesApart        = "no two nodes share a pod range"
)

func invariants() []string {
	return []string{neverTooMany, deploymentSurge, deploymentDowntime, recreateAlone, daemonSurge, daemonDowntime, rangesApart}
}

// referee replays a history, and judges each write by the state that it led to.
type referee struct {
	objects map[string]object
	// generations has each generation of each object, by UID.
	generations map[string]map[int]object
	byHand      map[string]bool
	revision    int

	// judged counts the writes to which each invariant applied.
	judged   map[string]int
	breaches []string
}

func replay(h history, byHand map[string]bool) *referee {
	r := &referee{objects: map[string]object{}, generations: map[string]map[int]object{}, byHand: byHand, judged: map[string]int{}}
	for _, c := range h {
		o, before, uid := c.object, r.objects[refOf(c.object)], text(c.object, "metadata.uid")
		c.applyTo(r.objects)
		if r.generations[uid] == nil {
			r.generations[uid] = map[int]object{}
		}
		r.generations[uid][number(o, "metadata.generation")], r.revision = o, revisionOf(o)
		switch kind := text(o, "kind"); {
		case kind == "Namespace" && isDeleted(o):
			return r
		case kind == "Pod" && before == nil:
			r.podCreated(o)
		case kind == "Pod" && isReady(before) && (c.removed || isDeleted(o)) && !byHand[uid]:
			r.readyPodDeleted(o)
		case kind == "ReplicaSet" && number(o, "spec.replicas") > number(before, "spec.replicas"):
			r.setGrew(o)
		case kind == "Node" && len(items(o, "spec.podCIDRs")) > len(items(before, "spec.podCIDRs")):
			r.rangesGiven(o)
		}
	}
	return r
}

func (r *referee) atMost(invariant string, subject object, got, limit int) {
	r.judged[invariant]++
	if got > limit {
		r.breaches = append(r.breaches, fmt.Sprintf("%s: %s has %d where the limit is %d, at revision %d", invariant, refOf(subject), got, limit, r.revision))
	}
}

// loosest is the highest limit of any generation that the controller may be acting on.
func (r *referee) loosest(owner object, limit func(object) int) int {
	highest := limit(owner)
	for generation, o := range r.generations[text(owner, "metadata.uid")] {
		if generation >= number(owner, "status.observedGeneration") {
			highest = max(highest, limit(o))
		}
	}
	return highest
}

func (r *referee) podCreated(pod object) {
	owner := r.controllerOf(pod)
	switch text(owner, "kind") {
	case "ReplicaSet", "ReplicationController":
		r.atMost(neverTooMany, owner, count(r.dependents(owner), isActive), r.loosest(owner, replicasOf))
		if deployment := r.controllerOf(owner); text(deployment, "spec.strategy.type") == "Recreate" {
			r.atMost(recreateAlone, deployment, count(r.podsOf(deployment), func(p object) bool {
				return !hasEnded(p) && refOf(r.controllerOf(p)) != refOf(owner)
			}), 0)
		}
	case "DaemonSet":
		active, ready := r.podsByNode(owner, isActive), r.podsByNode(owner, isReady)
		surge := r.loosest(owner, func(o object) int { return r.daemonLimit(o, "maxSurge") })
		r.atMost(neverTooMany, owner, active[nodeOf(pod)], 1+min(surge, 1))
		// A node whose old pod is down may have a second one at no cost.
		doubled := 0
		for node, pods := range active {
			if pods > 1 && ready[node] == 1 {
				doubled++
			}
		}
		if ready[nodeOf(pod)] > 0 {
			r.atMost(daemonSurge, owner, doubled, surge)
		}
	}
}

func (r *referee) readyPodDeleted(pod object) {
	owner := r.controllerOf(pod)
	if text(owner, "kind") == "DaemonSet" && isOutdated(pod, owner) {
		down := number(owner, "status.desiredNumberScheduled") - len(r.podsByNode(owner, isReady))
		r.atMost(daemonDowntime, owner, down, r.loosest(owner, func(o object) int { return r.daemonLimit(o, "maxUnavailable") }))
	}
	deployment := r.controllerOf(owner)
	if text(deployment, "spec.strategy.type") == "RollingUpdate" && isOutdated(pod, deployment) && !r.wasLastScaled(deployment) {
		down := replicasOf(deployment) - count(r.podsOf(deployment), isReady)
		r.atMost(deploymentDowntime, deployment, down, r.loosest(deployment, maxUnavailable))
	}
}

// wasLastScaled is true if the replicas have changed since the template did.
// Scaling in proportion takes no account of which pods are ready.
func (r *referee) wasLastScaled(deployment object) bool {
	generations := r.generations[text(deployment, "metadata.uid")]
	for n := number(deployment, "metadata.generation"); encode(field(generations[n], "spec.template")) == encode(field(deployment, "spec.template")); n-- {
		if replicasOf(generations[n]) != replicasOf(deployment) {
			return true
		}
	}
	return false
}

func (r *referee) setGrew(set object) {
	deployment, total := r.controllerOf(set), 0
	if deployment == nil {
		return
	}
	for _, sibling := range r.dependents(deployment) {
		total += replicasOf(sibling)
	}
	r.atMost(deploymentSurge, deployment, total, r.loosest(deployment, func(o object) int { return replicasOf(o) + maxSurge(o) }))
}

func (r *referee) rangesGiven(node object) {
	sharing := 0
	for _, other := range r.objects {
		for i, block := range items(other, "spec.podCIDRs") {
			if netip.MustParsePrefix(block.(string)).Overlaps(netip.MustParsePrefix(items(node, "spec.podCIDRs")[i].(string))) {
				sharing++
				break
			}
		}
	}
	r.atMost(rangesApart, node, sharing, 1)
}

// controllerOf returns nil for one that is gone or going.
func (r *referee) controllerOf(o object) object {
	if ref := metav1.GetControllerOf(wrap(o)); ref != nil {
		if owner := r.objects[ref.Kind+"/"+ref.Name]; text(owner, "metadata.uid") == string(ref.UID) && !isDeleted(owner) {
			return owner
		}
	}
	return nil
}

func (r *referee) dependents(owner object) (found []object) {
	for _, o := range r.objects {
		if metav1.IsControlledBy(wrap(o), wrap(owner)) {
			found = append(found, o)
		}
	}
	return found
}

func (r *referee) podsOf(deployment object) (pods []object) {
	for _, set := range r.dependents(deployment) {
		pods = append(pods, r.dependents(set)...)
	}
	return pods
}

func (r *referee) podsByNode(daemonSet object, counts func(object) bool) map[string]int {
	pods := map[string]int{}
	for _, o := range r.dependents(daemonSet) {
		if text(o, "kind") == "Pod" && counts(o) {
			pods[nodeOf(o)]++
		}
	}
	return pods
}

func (r *referee) daemonLimit(daemonSet object, name string) int {
	if text(daemonSet, "spec.updateStrategy.type") != "RollingUpdate" {
		return 0
	}
	return scaled(field(daemonSet, "spec.updateStrategy.rollingUpdate."+name), number(daemonSet, "status.desiredNumberScheduled"), true)
}

func replicasOf(o object) int { return number(o, "spec.replicas") }

func maxSurge(deployment object) int {
	return scaled(field(deployment, "spec.strategy.rollingUpdate.maxSurge"), replicasOf(deployment), true)
}

func maxUnavailable(deployment object) int {
	limit := scaled(field(deployment, "spec.strategy.rollingUpdate.maxUnavailable"), replicasOf(deployment), false)
	if limit == 0 && maxSurge(deployment) == 0 {
		return 1
	}
	return limit
}

func scaled(numberOrPercent any, total int, roundUp bool) int {
	if numberOrPercent == nil {
		return 0
	}
	value, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(fmt.Sprint(numberOrPercent))), total, roundUp) // The server has checked it.
	return value
}

func hasEnded(pod object) bool {
	return slices.Contains([]string{"Succeeded", "Failed"}, text(pod, "status.phase"))
}

func isActive(pod object) bool { return !isDeleted(pod) && !hasEnded(pod) }

func isReady(pod object) bool {
	return isActive(pod) && contains(items(pod, "status.conditions"), []any{object{"type": "Ready", "status": "True"}})
}

func isOutdated(pod, owner object) bool {
	return text(pod, "spec.containers.0.image") != text(owner, "spec.template.spec.containers.0.image")
}

// nodeOf is the node that a daemon pod is meant for, bound or not.
func nodeOf(pod object) string {
	return text(pod, "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0.matchFields.0.values.0")
}

func count(objects []object, counts func(object) bool) (n int) {
	for _, o := range objects {
		if counts(o) {
			n++
		}
	}
	return n
}
