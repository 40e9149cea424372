package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/suggest"
)

// RollingUpdate says which instances to replace.
type RollingUpdate struct {
	// Groups limits it to those. None means all, and a hosted control plane.
	Groups []string
	// Force also replaces the instances that are up to date.
	Force bool
}

// roll replaces instances one at a time, and returns their names. It stops at the first that fails.
func (c *Cluster) roll(ctx context.Context, r RollingUpdate, drainTimeout time.Duration, progress io.Writer) (replaced []string, err error) {
	due, err := c.due(r)
	if err != nil || len(due) == 0 {
		return nil, err
	}
	for _, in := range due {
		if err = c.checkFitToLose(ctx, in, due); err == nil {
			err = c.replace(ctx, in, drainTimeout, progress)
		}
		if err == nil && in.shape.Setup.Member > 0 {
			err = c.noteServedVersion()
		}
		if err != nil {
			undoing, cancel := c.WhileAlive(context.WithoutCancel(ctx))
			defer cancel()
			if c.checkAPI(undoing) == nil {
				undoing, cancel := within(undoing, courtesy)
				defer cancel()
				err = errors.Join(err, await(undoing, func() error { return c.uncordon(undoing) }))
			}
			return replaced, err
		}
		replaced = append(replaced, in.shape.Name)
	}
	return replaced, nil
}

// due has the control plane first, as no kubelet may be newer than it. Within a role, those that are down come first.
func (c *Cluster) due(r RollingUpdate) (due []*instance, err error) {
	wanted := c.target()
	var known []string
	for _, group := range wanted.spec.Groups {
		known = append(known, group.Name)
	}
	for _, name := range r.Groups {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("--group: there is no group %q: %s", name, suggest.Hint(name, known))
		}
	}
	for _, role := range []clusterspec.Role{clusterspec.ControlPlane, clusterspec.Node} {
		var down, running []*instance
		for _, s := range wanted.withRole(role) {
			switch in := c.instance(s.Name); {
			case in == nil, len(r.Groups) > 0 && !slices.Contains(r.Groups, s.Setup.Group), !r.Force && in.shape.Hash() == s.Hash():
			case in.state().phase == off:
				down = append(down, in)
			default:
				running = append(running, in)
			}
		}
		due = slices.Concat(due, down, running)
	}
	return due, nil
}

// checkFitToLose keeps an update that has broken one instance from going on to break the next.
func (c *Cluster) checkFitToLose(ctx context.Context, next *instance, due []*instance) error {
	if next.state().phase == off {
		return nil
	}
	others := slices.DeleteFunc(c.all(), func(in *instance) bool { return in == next })
	if err := awaitBoots(ctx, append(others, next), false); err != nil {
		return err
	}
	for _, in := range others {
		state := in.state()
		if state.failure != nil && !slices.Contains(due, in) {
			return fmt.Errorf("%s is left as it is, since %w: mend the spec and apply it, or run 'local-cluster cloud start %s'", next.shape.Name, state.failure, in.shape.Name)
		}
		if state.phase != up && in.shape.Setup.Member > 0 && next.shape.Setup.Member > 0 {
			return fmt.Errorf("%s is left as it is, since etcd could lose its quorum while %s is down: start that, or apply the spec again if it is terminated", next.shape.Name, in.shape.Name)
		}
	}
	// An update that was cut short may have left one half way.
	return c.awaitUsable(ctx, slices.DeleteFunc(others, func(in *instance) bool { return !in.fresh || slices.Contains(due, in) }), c.runs(shape.CloudManager))
}

func (c *Cluster) replace(ctx context.Context, old *instance, drainTimeout time.Duration, progress io.Writer) error {
	wanted, name := c.target(), old.shape.Name
	s, _ := wanted.shapeOf(name)
	if err := c.checkCanJoin(s.Setup.JoinsWith); err != nil {
		return fmt.Errorf("%s is left as it is, since %w", name, err)
	}
	var before footing
	if old.state().phase == up && !old.hosted() {
		reading, cancel := c.patiently(ctx)
		defer cancel()
		if err := await(reading, func() (err error) { before, err = c.footingOf(reading, old); return err }); err != nil {
			return err
		}
	}
	if err := c.drain(ctx, old, drainTimeout, progress); err != nil {
		return err
	}
	say(progress, "Replacing %s", name)
	in, err := c.launch(ctx, s, wanted.programs)
	if err != nil {
		return err
	}
	if err := awaitBoots(ctx, []*instance{in}, true); err != nil {
		return err
	}
	if err := c.awaitUsable(ctx, []*instance{in}, c.runs(shape.CloudManager) || before.foreign); err != nil {
		return err
	}
	if in.state().phase != up {
		return errors.Join(fmt.Errorf("%s lost its power", name), in.state().failure)
	}
	courteously(ctx, progress, func(ctx context.Context) error { return c.checkRegained(ctx, in, before) })
	say(progress, "%s is ready", name)
	return context.Cause(ctx)
}

// footing is what an instance gave the cluster, and its replacement should give again.
type footing struct {
	// foreign says that a cloud manager which is not local-cluster's has initialised the Node.
	foreign   bool
	balancers []string
	// ready counts the ready pods of each owner that had one on the Node.
	ready map[types.UID]int
}

func (c *Cluster) footingOf(ctx context.Context, in *instance) (f footing, err error) {
	if node, err := c.Client.CoreV1().Nodes().Get(ctx, in.shape.Name, metav1.GetOptions{}); err == nil {
		f.foreign = node.Spec.ProviderID != "" && !c.ranCloudManager.Load()
	}
	balancers, err := c.Cloud.ListBalancers(ctx)
	if err != nil {
		return f, err
	}
	for _, balancer := range balancers {
		if slices.Contains(balancer.Backends, in.machine.ID) {
			f.balancers = append(f.balancers, balancer.Name)
		}
	}
	pods, err := c.readyPods(ctx)
	f.ready = map[types.UID]int{}
	for owner, owned := range pods {
		if slices.ContainsFunc(owned, func(pod v1.Pod) bool { return pod.Spec.NodeName == in.shape.Name }) {
			f.ready[owner] = len(owned)
		}
	}
	return f, err
}

// checkRegained protects the workloads that have no disruption budget, as far as waiting can.
func (c *Cluster) checkRegained(ctx context.Context, in *instance, before footing) error {
	pods, err := c.readyPods(ctx)
	if err != nil {
		return err
	}
	for owner, count := range before.ready {
		if len(pods[owner]) < count {
			return errors.New("some pods that were evicted have no ready replacement")
		}
	}
	balancers, err := c.Cloud.ListBalancers(ctx)
	for _, balancer := range balancers {
		if slices.Contains(before.balancers, balancer.Name) && !slices.Contains(balancer.Backends, in.machine.ID) {
			return fmt.Errorf("%s is no backend of %s", in.shape.Name, balancer.Name)
		}
	}
	return err
}

// readyPods groups them by owner, and leaves out those that are not meant to be replaced.
func (c *Cluster) readyPods(ctx context.Context) (map[types.UID][]v1.Pod, error) {
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byOwner := map[types.UID][]v1.Pod{}
	for _, pod := range pods.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
		if owner := metav1.GetControllerOf(&pod); ready && pod.DeletionTimestamp == nil && owner != nil && owner.Kind != "Job" && owner.Kind != "Node" {
			byOwner[owner.UID] = append(byOwner[owner.UID], pod)
		}
	}
	return byOwner, nil
}
