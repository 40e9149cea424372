package e2esuite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudapi "k8s.io/cloud-provider/api"
)

// foreignScheme starts a provider ID that no cloud has.
const foreignScheme = "cloud-e2e-foreign://"

// nodes returns those that are judged: never none, and never one that a run made.
func (s *suite) nodes(ctx context.Context) ([]v1.Node, error) {
	selector := strings.TrimSuffix("!"+runLabel+","+s.nodeLabels().String(), ",")
	list, err := s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: selector})
	switch {
	case err != nil:
		return nil, err
	case len(list.Items) > 0:
		return list.Items, nil
	case s.nodeSelector != "":
		return nil, fmt.Errorf("no Node matches --node-selector %s", s.nodeSelector)
	}
	return nil, errors.New("there is no Node")
}

func hasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

// condition returns a zero value if the Node has none of the type.
func condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return v1.NodeCondition{}
}

func ready(node *v1.Node) bool { return condition(node, v1.NodeReady).Status == v1.ConditionTrue }

func (t *trial) awaitNodes(ctx context.Context, what string, judge func([]v1.Node) []string) error {
	return t.await(ctx, what, func() error {
		nodes, err := t.nodes(ctx)
		if err != nil {
			return err
		}
		return firstFew(judge(nodes))
	})
}

func (t *trial) nodesAreInitialised(ctx context.Context) error {
	return t.awaitNodes(ctx, "every Node is initialised", uninitialised)
}

func uninitialised(nodes []v1.Node) (problems []string) {
	isIP := func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP || a.Type == v1.NodeExternalIP }
	// Some clouds have no zones.
	zoned := slices.ContainsFunc(nodes, func(node v1.Node) bool { return node.Labels[v1.LabelTopologyZone] != "" })
	holders := map[string]string{}
	for _, node := range nodes {
		id := node.Spec.ProviderID
		switch {
		case hasTaint(&node, cloudapi.TaintExternalCloudProvider):
			problems = append(problems, node.Name+" has the taint "+cloudapi.TaintExternalCloudProvider)
		case id == "":
			problems = append(problems, node.Name+" has no provider ID")
		case holders[id] != "":
			problems = append(problems, node.Name+" has the provider ID of "+holders[id])
		case zoned && node.Labels[v1.LabelTopologyZone] == "":
			problems = append(problems, node.Name+" lacks the label "+v1.LabelTopologyZone)
		case !slices.ContainsFunc(node.Status.Addresses, isIP):
			problems = append(problems, node.Name+" has no IP address")
		}
		holders[id] = node.Name
	}
	return problems
}

func (t *trial) nodesAreRouted(ctx context.Context) error {
	return t.awaitNodes(ctx, "every Node is routed", unrouted)
}

func unrouted(nodes []v1.Node) (problems []string) {
	for _, node := range nodes {
		switch unavailable := condition(&node, v1.NodeNetworkUnavailable); {
		case len(node.Spec.PodCIDRs) == 0:
			problems = append(problems, node.Name+" has no pod range")
		case unavailable.Status == "":
			problems = append(problems, node.Name+" has no NetworkUnavailable condition")
		case unavailable.Status != v1.ConditionFalse:
			problems = append(problems, fmt.Sprintf("%s has NetworkUnavailable=%s: %s", node.Name, unavailable.Status, unavailable.Message))
		}
	}
	return problems
}

// foreignNodesAreLeftAlone registers one Node that waits to be initialised and one that does
// not. Neither is Ready, which is when a manager asks whether an instance exists.
func (t *trial) foreignNodesAreLeftAlone(ctx context.Context) error {
	var made []*v1.Node
	for _, kind := range []string{"new", "old"} {
		node, err := create(ctx, t.client.CoreV1().Nodes(), t.foreignNode(kind))
		if err != nil {
			return err
		}
		made = append(made, node)
	}
	return t.hold(ctx, t.observe, "two Nodes of another cloud are left alone", func() error {
		for _, before := range made {
			after, err := t.sameNode(ctx, before)
			if err != nil {
				return err
			}
			if change := cloudChange(before, after); change != "" {
				return breachf("the Node %s, of another cloud, %s", after.Name, change)
			}
		}
		return nil
	})
}

func (t *trial) foreignNode(kind string) *v1.Node {
	name := t.namespace() + "-foreign-" + kind
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: t.labels()},
		Spec: v1.NodeSpec{
			ProviderID:    foreignScheme + name,
			Unschedulable: true,
			Taints:        []v1.Taint{{Key: runLabel, Value: t.id, Effect: v1.TaintEffectNoExecute}},
		},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{
			Type: v1.NodeReady, Status: v1.ConditionUnknown, Reason: "NoMachine", Message: programName + " made this Node, and will delete it.",
		}}},
	}
	// A manager that cannot find a backend's instance may fail every balancer of the cluster.
	node.Labels[v1.LabelNodeExcludeBalancers] = "true"
	if kind == "new" {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule})
	}
	return node
}

// cloudChange names a change that only a cloud manager makes.
func cloudChange(before, after *v1.Node) string {
	switch {
	case hasTaint(before, cloudapi.TaintExternalCloudProvider) && !hasTaint(after, cloudapi.TaintExternalCloudProvider):
		return "was initialised"
	case hasTaint(after, cloudapi.TaintNodeShutdown):
		return "was tainted as shut down"
	case len(after.Status.Addresses) > 0:
		return "was given addresses"
	case after.Labels[v1.LabelTopologyZone] != "":
		return "was given a zone"
	// True is what the stock route loop says of any Node that it cannot route, whatever the provider.
	case condition(after, v1.NodeNetworkUnavailable).Status == v1.ConditionFalse:
		return "was marked as routed"
	}
	return ""
}

// sameNode reads a Node again. Its deletion is a breach, even if a namesake has registered since.
func (t *trial) sameNode(ctx context.Context, before *v1.Node) (*v1.Node, error) {
	after, err := t.client.CoreV1().Nodes().Get(ctx, before.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && (after.UID != before.UID || after.DeletionTimestamp != nil) {
		return nil, breachf("the Node %s was deleted", before.Name)
	}
	return after, err
}

func (t *trial) liveNodesAreKept(ctx context.Context) error {
	// The run so far counts, since a deletion cannot be undone.
	rest := max(0, t.observe-time.Since(t.began))
	return t.hold(ctx, rest, fmt.Sprintf("the %d Nodes that the run began with stay", len(t.witnessed)), func() error {
		list, err := t.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		present := sets.New[types.UID]()
		for _, node := range list.Items {
			present.Insert(node.UID)
		}
		var gone []string
		for _, node := range t.witnessed {
			if !present.Has(node.UID) {
				gone = append(gone, "the Node "+node.Name+" was deleted")
			}
		}
		if len(gone) > 0 {
			return breach{firstFew(gone)}
		}
		return nil
	})
}
