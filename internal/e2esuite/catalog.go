package e2esuite

import (
	"context"
	"strings"
)

// check is one behaviour of a cloud manager.
type check struct {
	name string
	// requires says what must hold, and harm what users suffer if it does not.
	requires, harm string
	run            func(*trial, context.Context) error
	// alone checks run last, one at a time, since they affect or judge the whole cluster.
	alone bool
	// port is added to --first-port. No two checks share one, so that an address which the
	// cloud has handed on to another's balancer is not taken for a leak.
	port int32
}

func (c check) group() string {
	group, _, _ := strings.Cut(c.name, "/")
	return group
}

// catalog lists the checks in the order in which they start.
func catalog() []check {
	return []check{{
		name: "nodes/initialised", run: (*trial).nodesAreInitialised,
		requires: "Every Node is untainted, and has a provider ID of its own, an IP address, and a zone if any has one.",
		harm:     "Pods cannot be scheduled on such a Node, spread across zones or reached by kubectl logs, and balancers and disks cannot find its instance.",
	}, {
		name: "nodes/routed", run: (*trial).nodesAreRouted,
		requires: "Every Node has a pod range, and its NetworkUnavailable condition is False.",
		harm:     "Pods on such a Node cannot be reached from other Nodes. If the pod network needs no cloud routes, skip this check.",
	}, {
		name: "nodes/foreign", run: (*trial).foreignNodesAreLeftAlone,
		requires: "A Node with another cloud's provider ID is not initialised, routed, marked as shut down or deleted.",
		harm:     "A machine that joins from elsewhere is given false facts, or loses its Node and all its pods as soon as it misses its heartbeats.",
	}, {
		name: "balancers/create", run: (*trial).balancerIsCreated, port: 0,
		requires: "A LoadBalancer Service gets an address, and a finalizer.",
		harm:     "Applications cannot be exposed, or their balancers leak when a Service is deleted while the manager is down.",
	}, {
		name: "balancers/traffic", run: (*trial).balancerServes, port: 1,
		requires: "Each of its addresses answers HTTP.",
		harm:     "A Service looks ready, but its clients cannot connect.",
	}, {
		name: "balancers/no-op-edit", run: (*trial).balancerOutlastsANoOpEdit, port: 2,
		requires: "It keeps its address, and serves, after an edit that means nothing to the cloud.",
		harm:     "Any kubectl apply or helm upgrade can break the DNS records and firewall rules that name the address.",
	}, {
		name: "balancers/port-edit", run: (*trial).balancerFollowsAPortEdit, port: 3, // And 4.
		requires: "When its port changes it keeps its address, opens the new port and closes the old.",
		harm:     "Changing a port breaks the DNS records that name the address, has no effect, or leaves the old port exposed.",
	}, {
		name: "balancers/several", run: (*trial).balancersAreSeparate, port: 5,
		requires: "Three that are made at once get their own addresses, and deleting one spares the others.",
		harm:     "One application gets another's traffic, or goes down when the other is removed.",
	}, {
		name: "balancers/delete", run: (*trial).balancerGoesWithItsService, port: 6,
		requires: "Deleting the Service completes, and its address stops answering.",
		harm:     "Namespaces hang in Terminating, or a leaked balancer is charged for and exposes whichever Service gets its node port next.",
	}, {
		name: "balancers/to-cluster-ip", run: (*trial).balancerGoesWithItsType, port: 7,
		requires: "Turning it into a ClusterIP Service frees it of the finalizer, and its address stops answering.",
		harm:     "A Service that was made private cannot be deleted, or keeps a balancer that is charged for and exposes its old node port.",
	}, {
		name: "balancers/other-class", run: (*trial).otherClassIsLeftAlone, port: 8,
		requires: "A Service of another loadBalancerClass gets no address and no finalizer.",
		harm:     "Two controllers fight over the Service, and one that was meant for a private balancer may get a public one.",
	}, {
		name: "volumes/provision", run: (*trial).claimIsProvisioned,
		requires: "A claim is bound to a volume of at least its size.",
		harm:     "Pods that need storage stay Pending, or run out of space early.",
	}, {
		name: "volumes/attach", run: (*trial).volumeIsAttachedAndDetached,
		requires: "The volume is attached where a pod writes to it, and detached when the pod goes.",
		harm:     "Pods with a disk never start, or cannot move to another Node.",
	}, {
		name: "volumes/expand", run: (*trial).volumeIsExpanded,
		requires: "A claim in use grows to twice its size.",
		harm:     "A disk that fills up cannot be grown, although its class says that it can.",
	}, {
		name: "volumes/delete", run: (*trial).volumeGoesWithItsClaim,
		requires: "The volume goes when its claim is deleted.",
		harm:     "Disks that nobody uses are charged for, and keep their data.",
	}, {
		name: "nodes/stopped", run: (*trial).stoppedNodeIsKept, alone: true,
		requires: "The Node of a stopped instance is tainted, kept, and untainted when it starts. Needs --stop-instance.",
		harm:     "Powering a machine off loses its Node with all its labels and taints, or the scheduler is misled about it.",
	}, {
		name: "nodes/removed", run: (*trial).goneNodeIsRemoved, alone: true,
		requires: "The Node of a destroyed instance is deleted. Needs --delete-instance.",
		harm:     "Dead Nodes pile up, and keep their pod ranges, and StatefulSet pods that were on them are never replaced.",
	}, {
		name: "nodes/kept", run: (*trial).liveNodesAreKept, alone: true,
		requires: "Every other Node that the run began with is still there at its end.",
		harm:     "A working machine loses all its pods, and stays out of the cluster until its kubelet restarts. An autoscaler that removed a Node also fails this check.",
	}}
}
