package walk

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const uninitialized = cloudproviderapi.TaintExternalCloudProvider

func tainted(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == uninitialized })
}

func (w *Walk) initialiseNodes(ctx context.Context) error {
	for _, registered := range w.Registered {
		if tainted(&registered) {
			w.say("%s registered with the taint %s", registered.Name, uninitialized)
		} else {
			w.say("%s is already initialised", registered.Name)
		}
	}
	for _, registered := range w.Registered {
		instance, err := w.Cloud.GetInstance(ctx, cloudapi.Ref{Name: registered.Name})
		if err != nil {
			return err
		}
		node, err := w.awaitNode(ctx, registered.Name, func(node *v1.Node) error { return checkInitialised(node, instance) })
		if err != nil {
			return err
		}
		w.members = append(w.members, member{node, instance})
		w.say("%s is untainted: %s, zone %s, address %s", node.Name, node.Spec.ProviderID, instance.Zone, instance.Addresses[0])
	}
	return nil
}

func checkInitialised(node *v1.Node, instance cloudapi.Instance) error {
	zone := node.Labels[v1.LabelTopologyZone]
	switch {
	case tainted(node):
		return fmt.Errorf("%s still has the taint %s", node.Name, uninitialized)
	case len(instance.Addresses) == 0:
		return fmt.Errorf("the instance of %s has no address", node.Name)
	case node.Spec.ProviderID == "":
		return fmt.Errorf("%s has no provider ID", node.Name)
	case zone != instance.Zone:
		return fmt.Errorf("%s has the zone %q, but its instance is in %s", node.Name, zone, instance.Zone)
	case !slices.Contains(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: instance.Addresses[0].String()}):
		return fmt.Errorf("%s lacks its instance's address, %s", node.Name, instance.Addresses[0])
	}
	return nil
}

func (w *Walk) awaitNode(ctx context.Context, name string, check func(*v1.Node) error) (node *v1.Node, err error) {
	err = await(ctx, func() (err error) {
		if node, err = w.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		return check(node)
	})
	return node, err
}

func (w *Walk) routePodRanges(ctx context.Context) (err error) {
	for i := range w.members {
		m := &w.members[i]
		m.node, err = w.awaitNode(ctx, m.node.Name, func(node *v1.Node) error { return w.checkRouted(ctx, node, m.instance) })
		if err != nil {
			return err
		}
		for _, cidr := range m.node.Spec.PodCIDRs {
			w.say("%s is routed to %s (%s)", cidr, m.node.Name, m.instance.ID)
		}
	}
	return nil
}

func (w *Walk) checkRouted(ctx context.Context, node *v1.Node, instance cloudapi.Instance) error {
	if len(node.Spec.PodCIDRs) == 0 {
		return fmt.Errorf("the core manager has given %s no pod range", node.Name)
	}
	for _, cidr := range node.Spec.PodCIDRs {
		route, err := w.route(ctx, cidr)
		if err != nil {
			return err
		}
		if route.InstanceID != instance.ID {
			return fmt.Errorf("the route for %s leads to %s, not to %s", cidr, route.InstanceID, instance.ID)
		}
	}
	if _, condition := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable); condition == nil || condition.Status != v1.ConditionFalse {
		return fmt.Errorf("the condition %s of %s is not False", v1.NodeNetworkUnavailable, node.Name)
	}
	return nil
}

func (w *Walk) route(ctx context.Context, cidr string) (cloudapi.Route, error) {
	destination, err := netip.ParsePrefix(cidr)
	if err != nil {
		return cloudapi.Route{}, err
	}
	return w.Cloud.GetRoute(ctx, destination)
}

func (w *Walk) terminateInstance(ctx context.Context) error {
	w.members = slices.DeleteFunc(w.members, func(m member) bool { return m.node.Name == w.home.node.Name })
	last := len(w.members) - 1
	victim, name := w.members[last], w.members[last].node.Name
	w.members[last] = w.home

	if err := w.Cloud.SetInstanceState(ctx, victim.instance.ID, cloudapi.Terminated); err != nil {
		return err
	}
	w.say("terminated %s (%s); waiting for its heartbeat to be missed", name, victim.instance.ID)
	err := await(ctx, func() error {
		_, err := w.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		return checkGone("Node "+name, err, apierrors.IsNotFound(err))
	})
	if err != nil {
		return err
	}
	w.say("Node %s is deleted", name)
	for _, cidr := range victim.node.Spec.PodCIDRs {
		err := await(ctx, func() error {
			_, err := w.route(ctx, cidr)
			return checkGone("the route for "+cidr, err, cloudapi.CodeOf(err) == cloudapi.NotFound)
		})
		if err != nil {
			return err
		}
		w.say("the route for %s is deleted", cidr)
	}
	return w.checkTraffic(ctx, victim)
}

// checkGone judges the outcome of looking something up.
func checkGone(what string, lookup error, notFound bool) error {
	switch {
	case notFound:
		return nil
	case lookup != nil:
		return lookup
	}
	return fmt.Errorf("%s still exists", what)
}
