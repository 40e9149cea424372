package nodelifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reasonDeleting     = "DeletingNode"
	reasonDeleteFailed = "DeletingNodeFailed"
	reasonHeld         = "NodeDeletionHeld"
	reasonCheckFailed  = "InstanceCheckFailed"
	reasonFailingOver  = "FailingOver"
)

func (c *controller) sync(ctx context.Context, name string) error {
	defer c.checked(name)
	node, _ := c.nodes.Get(name) // The only error is "not found".
	if !c.cloud.Owns(node) || node.DeletionTimestamp != nil {
		return nil
	}
	if cloud.Ready(node) {
		return c.setTaints(ctx, node, nodeReady)
	}

	p := c.currentPass()
	found, err := c.examine(ctx, node, p)
	c.easing.note(node.UID, found.state, time.Now())
	if cloud.Delayed(err) {
		return err
	} else if err != nil {
		return manager.Warn(node, reasonCheckFailed, fmt.Errorf("the Node is kept, since the cloud did not say whether its instance exists: %w", err))
	}
	if !alive(found.state) {
		return c.dealWithAbsence(ctx, node, p, found.evidence)
	}
	c.absences.forget(node.UID)
	switch {
	case found.state == cloudprovider.InstanceRunning:
		return c.setTaints(ctx, node, instanceRunning)
	case c.failover:
		return c.setTaints(ctx, node, instanceStoppedFailingOver)
	}
	return c.setTaints(ctx, node, instanceStopped)
}

type finding struct {
	state    cloudprovider.InstanceState
	evidence evidence
}

func alive(state cloudprovider.InstanceState) bool {
	return state == cloudprovider.InstanceRunning || state == cloudprovider.InstanceStopped
}

// examine takes a list's word only where nothing would be destroyed by it.
func (c *controller) examine(ctx context.Context, node *v1.Node, p pass) (finding, error) {
	if p.bulk {
		fleet, err := c.instances.List(ctx, p.began)
		if err != nil {
			return finding{}, err
		}
		state := cloudprovider.InstanceUnknown
		if instance := fleet.Find(node); instance != nil {
			state = instance.State
		}
		listed, err := c.weigh(ctx, node, p, state)
		if err != nil || !c.needsOwnLookup(node, p, listed) {
			return listed, err
		}
	}
	state, err := c.instances.State(ctx, node)
	if err != nil {
		return finding{}, err
	}
	return c.weigh(ctx, node, p, state)
}

func (c *controller) needsOwnLookup(node *v1.Node, p pass, listed finding) bool {
	if alive(listed.state) {
		return listed.state == cloudprovider.InstanceStopped && c.failover && cloud.Taint(node, v1.TaintNodeOutOfService) == nil
	}
	v, _ := c.absences.judge(node.UID, p.began, listed.evidence, true)
	return v == countMiss || v == remove
}

// weigh gathers the evidence about an instance that the cloud does not show as alive.
func (c *controller) weigh(ctx context.Context, node *v1.Node, p pass, state cloudprovider.InstanceState) (finding, error) {
	found := finding{state: state, evidence: evidence{
		deletionOff: !c.deleteNodes,
		// An instance that was found by name may be an earlier one of that name.
		terminated: state == cloudprovider.InstanceTerminated && node.Spec.ProviderID != "",
		released:   strings.EqualFold(node.Annotations[releaseAnnotation], "true"),
		tooYoung:   time.Since(node.CreationTimestamp.Time) < c.minAge,
	}}
	if e := found.evidence; alive(state) || e.deletionOff || e.terminated || e.released || e.tooYoung {
		return found, nil
	}
	var (
		fleet *cloud.Fleet
		err   error
	)
	if c.instances.CanList() {
		if fleet, err = c.instances.List(ctx, p.began); err != nil {
			return finding{}, err
		}
		if instance := fleet.Find(node); instance != nil && alive(instance.State) {
			// Two answers disagree, so nothing is done on the strength of either.
			return finding{}, manager.Wait(c.period, "the cloud lists the instance but does not find it")
		}
	}
	found.evidence.trust, err = c.witnesses.trustFor(ctx, node, fleet, p.began)
	return found, err
}

func (c *controller) dealWithAbsence(ctx context.Context, node *v1.Node, p pass, e evidence) error {
	v, announce := c.absences.judge(node.UID, p.began, e, false)
	if announce {
		why := explainHold(node, v)
		c.loop.Events.Event(node, v1.EventTypeWarning, reasonHeld, why)
		klog.FromContext(ctx).Info("Holding the deletion of a Node", "reason", why)
	}
	if v != remove {
		return nil
	}
	// The resource version makes the delete fail if the Node has turned Ready.
	err := c.loop.Client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return manager.Warn(node, reasonDeleteFailed, fmt.Errorf("deleting the Node of an instance that is gone: %w", err))
	}
	why := "the cloud no longer knows its instance"
	if e.terminated {
		why = "its instance is terminated"
	}
	c.loop.Events.Event(node, v1.EventTypeNormal, reasonDeleting, "Deleting the Node because "+why)
	klog.FromContext(ctx).Info("Deleted the Node", "reason", why, "providerID", node.Spec.ProviderID)
	return nil
}

func explainHold(node *v1.Node, v verdict) string {
	const opening = "The cloud does not show this Node's instance, but "
	release := fmt.Sprintf(" If the instance is gone, run: kubectl annotate node %s %s=true", node.Name, releaseAnnotation)
	switch v {
	case holdSwitchedOff:
		return opening + "--delete-nodes is false. If the instance is gone, run: kubectl delete node " + node.Name
	case holdForPace:
		return opening + fmt.Sprintf("no Node is Ready to check the cloud against, so only one is deleted every %s.", slowPace) + release
	}
	return opening + "it shows no healthy Node like it either. Check the provider's account, region and credentials." + release
}

func (c *controller) setTaints(ctx context.Context, node *v1.Node, s situation) error {
	taints := taintsFor(node, s, c.cloud.FailsOverByDefault())
	if slices.Equal(taints, node.Spec.Taints) {
		return nil
	}
	tainted := node.DeepCopy()
	tainted.Spec.Taints = taints
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), node, tainted)
	if err != nil {
		return fmt.Errorf("setting taints: %w", err)
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Changed the Node's taints", "instanceStopped", s >= instanceStopped)
	if cloud.Taint(node, v1.TaintNodeOutOfService) == nil && s == instanceStoppedFailingOver {
		c.loop.Events.Event(node, v1.EventTypeNormal, reasonFailingOver, "The instance is off, so its pods and volumes are released")
	}
	return nil
}
