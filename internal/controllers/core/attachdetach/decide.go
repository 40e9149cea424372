package attachdetach

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// managedAnnotation is how a kubelet says that it leaves attaching to this loop.
const managedAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach"

func managed(node *v1.Node) bool {
	if node == nil {
		return false
	}
	_, ok := node.Annotations[managedAnnotation]
	return ok
}

func outOfService(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeOutOfService })
}

func ready(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}

// needsVolumes is true of a pod on a node, until it has ended or has been deleted
// and has no container running.
func needsVolumes(pod *v1.Pod) bool {
	if pod.Spec.NodeName == "" || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return false
	}
	return pod.DeletionTimestamp == nil || slices.ContainsFunc(
		slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses),
		func(c v1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil })
}

// planAttach takes one volume's uses and the nodes that have it, or may have. It
// returns a use for each node that should get it, and the uses that must wait.
// The oldest pod wins a single-node volume.
func planAttach(uses []use, holders sets.Set[string]) (attach, blocked []use) {
	singleNode := slices.ContainsFunc(uses, func(u use) bool { return u.volume.singleNode() })
	holders, granted := holders.Clone(), sets.New[string]()
	for _, u := range slices.SortedFunc(slices.Values(uses), func(a, b use) int {
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.UID, b.pod.UID))
	}) {
		switch node := u.pod.Spec.NodeName; {
		case granted.Has(node):
		case singleNode && holders.Len() > 0 && (holders.Len() > 1 || !holders.Has(node)):
			blocked = append(blocked, u)
		default:
			attach = append(attach, u)
			granted.Insert(node)
			holders.Insert(node)
		}
	}
	return attach, blocked
}

// nodeState is all that is known of one node.
type nodeState struct {
	// node is nil if it is gone.
	node        *v1.Node
	demand      demand
	attachments []attachment
	// overdue names the attachments that have waited too long for an unmount.
	overdue sets.Set[string]
}

// nodePlan is applied in order: the kubelet must lose sight of a volume before it is detached.
type nodePlan struct {
	// attached is the node's new status.volumesAttached, and added and dropped are the change.
	attached       []v1.AttachedVolume
	added, dropped []volumeID
	detach         []attachment
	// mounted are needed by no pod, and wait for the kubelet to unmount them.
	mounted []attachment
}

func planNode(s nodeState) nodePlan {
	var plan nodePlan
	if s.node != nil && !managed(s.node) {
		return plan
	}
	needed := sets.New[volumeID]()
	for _, u := range s.demand.uses {
		needed.Insert(u.volume.id)
	}
	// usable has an entry for each attachment of ours.
	usable := map[volumeID]bool{}
	for _, a := range s.attachments {
		if !a.ours() {
			continue
		}
		usable[a.id] = a.Status.Attached && a.DeletionTimestamp == nil
		switch {
		case a.DeletionTimestamp != nil || needed.Has(a.id) || s.mayBeNeeded(a):
		case s.mustAwaitUnmount(a):
			plan.mounted = append(plan.mounted, a)
		default:
			plan.detach = append(plan.detach, a)
			usable[a.id] = false
		}
	}
	if s.node != nil {
		plan.report(s, usable)
	}
	return plan
}

// report keeps the order of existing entries, so that a takeover writes nothing.
func (p *nodePlan) report(s nodeState, usable map[volumeID]bool) {
	for _, entry := range s.node.Status.VolumesAttached {
		id, parsed := parseVolumeID(entry.Name)
		isUsable, known := usable[id]
		if !parsed || isUsable || !known && s.mayBeAttached(id) {
			p.attached = append(p.attached, entry)
		} else {
			p.dropped = append(p.dropped, id)
		}
	}
	listed := attachedNames(s.node)
	for _, a := range s.attachments {
		if a.ours() && usable[a.id] && !listed.Has(a.id.uniqueName()) {
			p.attached = append(p.attached, v1.AttachedVolume{Name: a.id.uniqueName()})
			p.added = append(p.added, a.id)
		}
	}
}

// mayBeNeeded reports whether a claim that could not be followed may lead to the attachment.
func (s nodeState) mayBeNeeded(a attachment) bool {
	volume := a.Spec.Source.PersistentVolumeName
	return volume != nil && slices.ContainsFunc(s.demand.unresolved, func(claim unresolvedClaim) bool {
		return claim.volume == *volume || claim.name == a.claim || a.claim == cache.ObjectName{}
	})
}

// mayBeAttached reports whether something that could not be interpreted may
// account for a volume that has no attachment of ours.
func (s nodeState) mayBeAttached(id volumeID) bool {
	return len(s.demand.unresolved) > 0 ||
		slices.ContainsFunc(s.attachments, func(a attachment) bool {
			return !a.ours() && (a.id == id || a.id == volumeID{} && a.Spec.Attacher == id.driver)
		})
}

func (s nodeState) mustAwaitUnmount(a attachment) bool {
	if s.node == nil || outOfService(s.node) || s.overdue.Has(a.Name) && !ready(s.node) {
		return false
	}
	return inUse(s.node, a.id)
}

func inUse(node *v1.Node, id volumeID) bool {
	return node != nil && slices.Contains(node.Status.VolumesInUse, id.uniqueName())
}
