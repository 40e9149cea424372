package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloud"
)

const labelHeld = "Deletion held"

func (d *description) addNodes(nodes []*v1.Node) {
	for _, n := range nodes {
		health, route := d.judgeNode(n), d.judgeRoute(n)
		if health.Label == labelHeld {
			d.Held = append(d.Held, problem{health, "Node", n.Name})
		}
		d.Nodes = append(d.Nodes, node{
			state: d.report("Node", n.Name, n.UID, health), Route: d.report("Node", n.Name, n.UID, route),
			Name: n.Name, Zone: n.Labels[v1.LabelTopologyZone], Type: n.Labels[v1.LabelInstanceTypeStable],
			ProviderID: shorten(n.Spec.ProviderID), Address: internalAddress(n), PodRanges: n.Spec.PodCIDRs,
		})
	}
	worse := func(n node) level { return slices.MinFunc([]level{n.Level, n.Route.Level}, worstFirst) }
	slices.SortFunc(d.Nodes, func(a, b node) int {
		return cmp.Or(worstFirst(worse(a), worse(b)), strings.Compare(a.Zone, b.Zone), compareNames(a.Name, b.Name))
	})
}

func (d *description) judgeNode(n *v1.Node) finding {
	ready := nodeCondition(n, v1.NodeReady)
	changed := ready.LastTransitionTime.Time
	if ready.Status != v1.ConditionTrue {
		// Older events are about an earlier outage, and the loop repeats one while it is true.
		since := slices.MaxFunc([]time.Time{changed, d.now.Add(-recently)}, time.Time.Compare)
		e := d.lastEvent(n, since, reasonHeld, "DeletingNodeFailed", "InstanceCheckFailed")
		switch {
		case e == nil && cloud.Taint(n, api.TaintNodeShutdown) != nil:
			return explained(levelWarning, "Instance stopped", "The cloud says that the instance is off. Start it, or terminate it to have the Node deleted.", changed)
		case e != nil && e.Reason == reasonHeld:
			return explained(levelWarning, labelHeld, e.Message, e.FirstTimestamp.Time)
		case e != nil:
			return explained(levelError, "Not ready", e.Message, e.FirstTimestamp.Time)
		}
	}
	created := n.CreationTimestamp.Time
	switch {
	case cloud.Uninitialized(n):
		if e := d.lastEvent(n, time.Time{}, "InitializeNodeFailed", "NodeNotInitialized"); e != nil {
			return explained(levelError, "Not initialised", e.Message, created)
		}
		return d.underWay("Initialising", created, nodePatience, "The Node still has the taint "+api.TaintExternalCloudProvider+", and no loop has said why.")
	case ready.Status != v1.ConditionTrue && d.now.Sub(created) < nodePatience:
		return plain(levelBusy, "Starting")
	case ready.Status != v1.ConditionTrue:
		return explained(levelWarning, "Not ready", cmp.Or(ready.Message, "The kubelet has not reported."), changed)
	case n.Spec.Unschedulable:
		return plain(levelOK, "Ready, cordoned")
	}
	return plain(levelOK, "Ready")
}

// judgeRoute goes by the condition, whether the route loop or a network plugin sets it.
func (d *description) judgeRoute(n *v1.Node) finding {
	if len(n.Spec.PodCIDRs) == 0 {
		if e := d.lastEvent(n, time.Time{}, "CIDRNotAvailable", "CIDRAssignmentFailed"); e != nil {
			return explained(levelError, "No pod range", e.Message, e.FirstTimestamp.Time)
		}
	}
	switch c := nodeCondition(n, v1.NodeNetworkUnavailable); c.Status {
	case v1.ConditionFalse:
		return plain(levelOK, "Routed")
	case v1.ConditionTrue:
		// Some kubelets register with the condition, before any route has been tried.
		if d.now.Sub(n.CreationTimestamp.Time) < nodePatience && d.lastEvent(n, time.Time{}, reasonRouteFailed) == nil {
			return plain(levelBusy, "Routing")
		}
		return explained(levelError, "No route", c.Message, c.LastTransitionTime.Time)
	}
	return plain(levelIdle, "Not reported")
}

// nodeCondition returns the zero value if the Node has none.
func nodeCondition(n *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, c := range n.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return v1.NodeCondition{}
}

func internalAddress(n *v1.Node) string {
	for _, address := range n.Status.Addresses {
		if address.Type == v1.NodeInternalIP {
			return shorten(address.Address)
		}
	}
	return ""
}
