package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// groupTag proves that an instance is a spec's, from the call that creates it.
const groupTag = clusterspec.GroupName + "/instance-group"

// findInstances takes stock of the cloud, and powers nothing on. Applied is the
// spec of the last run, or nil.
func (c *Cluster) findInstances(ctx context.Context, applied *clusterspec.Spec) error {
	machines, err := c.Cloud.ListInstances(ctx)
	if err != nil {
		return err
	}
	records, err := c.folder.records()
	if err != nil {
		return err
	}
	last := &target{}
	if applied != nil {
		if last.shapes, err = shape.All(applied, nil); err != nil {
			return err
		}
	}
	for _, machine := range machines {
		if machine.State == cloudapi.Terminated {
			// A run may have ended right after a termination.
			if err := removeRoot(c.folder.path(nodesFolder, machine.ID)); err != nil {
				return err
			}
			continue
		}
		r := records[machine.Name]
		if r.ID != machine.ID {
			var owned bool
			if r, owned = unrecorded(machine, last); !owned {
				continue
			}
		}
		delete(records, machine.Name)
		// Nothing is running that a change of software could disturb.
		if wanted, ok := c.target().shapeOf(machine.Name); ok {
			r.Shape.Software = wanted.Software
		}
		if err := c.folder.writeRecord(r); err != nil {
			return err
		}
		in := c.newInstance(machine, r, c.target().programs)
		_, known := last.shapeOf(machine.Name)
		in.stray = !known
		c.add(in)
	}
	for name := range records {
		if err := os.Remove(c.folder.recordFile(name)); err != nil {
			return err
		}
	}
	return nil
}

// unrecorded stands in for the record of an instance from v1alpha1, or of one whose run was
// killed as it made it. Any other instance is someone else's.
func unrecorded(machine cloudapi.Instance, last *target) (_ record, owned bool) {
	if was, ok := last.shapeOf(machine.Name); ok && was.Setup.Zone == machine.Zone {
		return record{ID: machine.ID, Shape: was, Booted: true}, true
	}
	group, tagged := machine.Tags[groupTag]
	return record{ID: machine.ID, Shape: shape.Shape{Name: machine.Name, Setup: shape.Setup{Group: group, Role: clusterspec.Node}}}, tagged
}

func (c *Cluster) add(in *instance) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.instances[in.shape.Name] = in
}

// resume powers on an instance for each shape: the one that was found, if it will do.
func (c *Cluster) resume(ctx context.Context, shapes []shape.Shape) (resumed []*instance, err error) {
	for _, wanted := range shapes {
		in := c.instance(wanted.Name)
		if in == nil || in.lostCause(wanted) {
			in, err = c.launch(ctx, wanted, c.target().programs)
		} else {
			err = c.resumeInstance(ctx, in)
		}
		if err != nil {
			return nil, err
		}
		resumed = append(resumed, in)
	}
	return resumed, nil
}

// lostCause reports whether an instance had better be replaced than booted again. A control
// plane that cannot boot could never be mended by a rolling update, and a stray is due to go anyway.
func (in *instance) lostCause(wanted shape.Shape) bool {
	state := in.state()
	broken := in.stray || !state.booted || state.failure != nil && wanted.Setup.Role == clusterspec.ControlPlane
	return broken && (shape.Shape{Setup: in.shape.Setup}).Hash() != (shape.Shape{Setup: wanted.Setup}).Hash()
}

// resumeInstance leaves a node stopped if that was the user's doing.
func (c *Cluster) resumeInstance(ctx context.Context, in *instance) error {
	state := in.machine.State
	if state != cloudapi.Running && (in.state().failure != nil || in.shape.Setup.Role == clusterspec.ControlPlane) {
		state = cloudapi.Running
		if err := c.Cloud.SetInstanceState(ctx, in.machine.ID, state); err != nil {
			return err
		}
	}
	if state != cloudapi.Running {
		say(c.progress, "%s stays %s, as the last run left it", in.shape.Name, state)
	}
	return in.plugIn(state == cloudapi.Running)
}

// launch makes an instance, in place of any of that name, and powers it on.
func (c *Cluster) launch(ctx context.Context, s shape.Shape, programs programPaths) (*instance, error) {
	// Once the old one has gone, the caller's patience must not decide whether there is a new one.
	ctx = context.WithoutCancel(ctx)
	if old := c.instance(s.Name); old != nil {
		if err := c.terminate(ctx, old); err != nil {
			return nil, err
		}
	}
	if err := c.dismissStandIn(s.Setup.Member); err != nil {
		return nil, err
	}
	var machine cloudapi.Instance
	if s.Name != shape.Hosted {
		var err error
		machine, err = c.Cloud.CreateInstance(ctx, cloudapi.InstanceSpec{Name: s.Name, Zone: s.Setup.Zone, Tags: cloudapi.Tags{groupTag: s.Setup.Group}})
		if err != nil {
			return nil, fmt.Errorf("create %s: %w", s.Name, err)
		}
	}
	in := c.newInstance(machine, record{ID: machine.ID, Shape: s}, programs)
	in.fresh = true
	c.add(in)
	if err := in.save(); err != nil {
		return nil, err
	}
	return in, in.plugIn(true)
}

// terminate destroys an instance and its files. An etcd member's data is no part of it, and stays.
func (c *Cluster) terminate(ctx context.Context, in *instance) error {
	if state := in.state(); state.member != nil && state.phase == up {
		state.member.stopGracefully()
	}
	err := in.unplug()
	if !in.hosted() {
		if err := c.Cloud.SetInstanceState(ctx, in.machine.ID, cloudapi.Terminated); err != nil {
			return fmt.Errorf("terminate %s: %w", in.shape.Name, err)
		}
		err = errors.Join(err, removeRoot(in.root()), os.RemoveAll(c.folder.recordFile(in.shape.Name)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.instances, in.shape.Name)
	return err
}

// surplus lists the instances that a target has no place for. The control plane comes last,
// and its first member last of all.
func (c *Cluster) surplus(t *target) []*instance {
	surplus := slices.DeleteFunc(c.all(), func(in *instance) bool {
		_, wanted := t.shapeOf(in.shape.Name)
		return wanted
	})
	rank := func(in *instance) int {
		if member := in.shape.Setup.Member; member > 0 {
			return 1 + controlplane.MaxMembers - member
		}
		return 0
	}
	slices.SortStableFunc(surplus, func(a, b *instance) int { return rank(a) - rank(b) })
	return surplus
}
