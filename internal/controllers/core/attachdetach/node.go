package attachdetach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// syncNode reports what is attached to a node, and detaches what it no longer needs.
func (c *controller) syncNode(ctx context.Context, name string) error {
	pods := c.podsByNode.Get(name)
	s := nodeState{node: c.node(name), demand: c.demandOf(pods...), overdue: c.timers.overdue(name)}
	for _, a := range c.attachmentsByNode.Get(name) {
		s.attachments = append(s.attachments, c.interpret(a))
	}
	slices.SortFunc(s.attachments, func(a, b attachment) int { return cmp.Compare(a.Name, b.Name) })
	s.attachments = append(s.attachments, c.directAttachments(s.node)...)

	// The caches say whether there is work. Live reads then say whether to do it.
	// An entry that is to be dropped may prove to have an attachment, and so to need a detach.
	plan := planNode(s)
	if len(plan.detach)+len(plan.dropped) > 0 {
		if err := c.refreshNodeAndPods(ctx, &s, name, pods); err != nil {
			return err
		}
		plan = planNode(s)
	}
	if err := c.refreshAttachments(ctx, &s, name, plan); err != nil {
		return err
	}
	plan = planNode(s)

	if err := c.report(ctx, s, plan); err != nil {
		return err
	}
	var errs []error
	for _, a := range plan.detach {
		errs = append(errs, c.detach(ctx, s.node, a))
	}
	c.explain(s, plan)
	c.timers.track(name, plan.mounted)
	if len(plan.mounted) > 0 {
		errs = append(errs, manager.Wait(recheck, "the kubelet has yet to unmount "+plan.mounted[0].id.String()))
	}
	return errors.Join(errs...)
}

// refreshNodeAndPods keeps the cached pods too: the volume worker would attach
// again whatever they need.
func (c *controller) refreshNodeAndPods(ctx context.Context, s *nodeState, name string, pods []*v1.Pod) error {
	listed, err := c.loop.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return fmt.Errorf("listing the pods on node %s: %w", name, err)
	}
	for i := range listed.Items {
		if pod := &listed.Items[i]; !slices.ContainsFunc(pods, func(cached *v1.Pod) bool { return cached.UID == pod.UID }) {
			pods = append(pods, pod)
		}
	}
	s.demand = c.demandOf(pods...)
	if s.node, err = c.liveNode(ctx, name); err != nil {
		return err
	}
	s.attachments = append(slices.DeleteFunc(s.attachments, func(a attachment) bool { return a.id.direct() }), c.directAttachments(s.node)...)
	return nil
}

// liveNode returns nil for one that does not exist.
func (c *controller) liveNode(ctx context.Context, name string) (*v1.Node, error) {
	node, err := live.Get(ctx, c.loop.Client.CoreV1().Nodes().Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading node %s: %w", name, err)
	}
	return node, nil
}

// refreshAttachments reads those that the plan would act on.
func (c *controller) refreshAttachments(ctx context.Context, s *nodeState, node string, plan nodePlan) error {
	ids := slices.Concat(plan.added, plan.dropped)
	for _, a := range plan.detach {
		if !slices.Contains(ids, a.id) {
			ids = append(ids, a.id)
		}
	}
	for _, id := range slices.DeleteFunc(ids, volumeID.direct) {
		name := id.attachmentName(node)
		current, err := c.liveAttachment(ctx, name)
		if err != nil {
			return err
		}
		s.attachments = slices.DeleteFunc(s.attachments, func(a attachment) bool { return a.Name == name })
		if current != nil {
			s.attachments = append(s.attachments, c.interpret(current))
		}
	}
	return nil
}

// report is conditional on the Node's version. The kubelet lists a volume as in
// use before it checks that it is attached, so either this write fails or the
// kubelet does not mount.
func (c *controller) report(ctx context.Context, s nodeState, plan nodePlan) error {
	if len(plan.added)+len(plan.dropped) == 0 {
		return nil
	}
	wanted := s.node.DeepCopy()
	wanted.Status.VolumesAttached = plan.attached
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), s.node, wanted, "status")
	if live.Gone(err) {
		return manager.Wait(recheck, "the cached node is gone")
	} else if err != nil {
		return fmt.Errorf("updating status.volumesAttached of node %s: %w", s.node.Name, err)
	}
	c.loop.Wrote(ctx, written)
	for _, u := range s.demand.uses {
		if slices.Contains(plan.added, u.volume.id) {
			c.loop.Events.Eventf(u.pod, v1.EventTypeNormal, "SuccessfulAttachVolume", "AttachVolume.Attach succeeded for volume %q", u.volume.name)
		}
	}
	return nil
}

func (c *controller) detach(ctx context.Context, node *v1.Node, a attachment) error {
	// A direct volume went with its entry.
	if !a.id.direct() {
		err := c.loop.Client.StorageV1().VolumeAttachments().Delete(ctx, a.Name, *metav1.NewPreconditionDeleteOptions(string(a.UID)))
		if live.Gone(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("deleting VolumeAttachment %s: %w", a.Name, err)
		}
	}
	forced := inUse(node, a.id)
	if forced {
		c.explainForced(node, a)
	}
	klog.FromContext(ctx).Info("Asked for a volume to be detached", "volume", a.id, "forced", forced)
	return nil
}
