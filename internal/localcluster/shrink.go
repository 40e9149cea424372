package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/controlplane"
)

// checkFitToShrink refuses, while that can still be undone, what would leave etcd with no quorum.
func (c *Cluster) checkFitToShrink(ctx context.Context, wanted *target) error {
	staying := wanted.withRole(clusterspec.ControlPlane)
	if !slices.ContainsFunc(c.controlPlane.EtcdMembers(), func(number int) bool { return number > len(staying) }) {
		return nil
	}
	if err := awaitBoots(ctx, c.all(), false); err != nil {
		return err
	}
	for _, s := range staying {
		if in := c.instance(s.Name); in != nil && in.state().phase != up {
			return fmt.Errorf("the control plane cannot shrink while %[1]s is down, as etcd would lose its quorum: run 'local-cluster cloud start %[1]s'", s.Name)
		}
	}
	return nil
}

// removeSurplus terminates the instances, and removes the etcd members, that a target has no place for.
func (c *Cluster) removeSurplus(ctx context.Context, wanted *target, progress io.Writer) error {
	staying := len(wanted.withRole(clusterspec.ControlPlane))
	numbers := c.controlPlane.EtcdMembers()
	var serving []*instance
	for _, in := range c.surplus(wanted) {
		number := in.shape.Setup.Member
		if numbers = append(numbers, number); number > 0 && in.state().phase == up {
			serving = append(serving, in)
			continue
		}
		say(progress, "Terminating %s", in.shape.Name)
		if err := c.terminate(ctx, in); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(numbers, func(number int) bool { return number > staying }) {
		c.startStandIns(ctx, func(number int) bool { return !c.hasInstanceFor(number) })
		c.awaitStandIns(ctx)
	}
	// Those with no instance go first, since any that could not start only weakens the quorum.
	for number := controlplane.MaxMembers; number > staying; number-- {
		if slices.Contains(numbers, number) && !c.hasInstanceFor(number) {
			if err := c.controlPlane.RemoveEtcd(ctx, number); err != nil {
				return err
			}
		}
	}
	for _, in := range serving {
		say(progress, "Terminating %s", in.shape.Name)
		if m, number := in.state().member, in.shape.Setup.Member; number > staying {
			if m != nil {
				m.stopClients()
				m.stopAPIServer()
			}
			if err := c.controlPlane.RemoveEtcd(ctx, number); err != nil {
				return err
			}
		}
		if err := c.terminate(ctx, in); err != nil {
			return err
		}
	}
	return c.dismissStandIns()
}

func (c *Cluster) hasInstanceFor(member int) bool {
	return slices.ContainsFunc(c.all(), func(in *instance) bool { return in.shape.Setup.Member == member })
}

// standIn runs an etcd member that no instance does. The quorum needs a member until it has been removed.
type standIn struct {
	cancel context.CancelFunc
	// started is closed once etcd is set. That stays nil if it cannot start.
	started chan struct{}
	etcd    *controlplane.Etcd
}

// startStandIns is for the members that have data, and need one.
func (c *Cluster) startStandIns(ctx context.Context, needsOne func(member int) bool) {
	for _, member := range c.controlPlane.EtcdMembers() {
		if c.standIns[member] != nil || !needsOne(member) {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		s := &standIn{cancel: cancel, started: make(chan struct{})}
		c.standIns[member] = s
		go func() {
			defer close(s.started)
			// If it fails, so does whatever needs it. Its log says why.
			s.etcd, _ = c.controlPlane.ResumeEtcd(ctx, member, c.LogDir())
		}()
	}
}

func (c *Cluster) awaitStandIns(ctx context.Context) {
	ctx, cancel := within(ctx, courtesy)
	defer cancel()
	for _, s := range c.standIns {
		_ = awaitClosed(ctx, s.started) // A removal says if too few are running.
	}
}

// dismissStandIn frees a member's data for an instance.
func (c *Cluster) dismissStandIn(member int) error {
	s := c.standIns[member]
	if s == nil {
		return nil
	}
	delete(c.standIns, member)
	s.cancel()
	if <-s.started; s.etcd == nil {
		return nil
	}
	return s.etcd.Close()
}

func (c *Cluster) dismissStandIns() (err error) {
	for member := range c.standIns {
		err = errors.Join(err, c.dismissStandIn(member))
	}
	return err
}
