package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// apply has a running cluster take on a plan. All that can fail, and can be undone, comes
// before the commit, and all that destroys comes after it. Instances that exist are left as they are.
func (c *Cluster) apply(ctx context.Context, p Plan, drainTimeout time.Duration, progress io.Writer) error {
	if applied, err := c.folder.applied(); err != nil {
		return err
	} else if applied.Revision != p.Revision {
		return errStale
	}
	wanted, err := p.target()
	if err != nil {
		return err
	}
	if port := c.target().spec.Cluster.Spec.APIServer.Port; wanted.spec.Cluster.Spec.APIServer.Port != port {
		return errors.New("spec.apiServer.port: a running cluster cannot move its API: run 'local-cluster stop', and then this again")
	}
	if err := c.folder.checkVersionStep(wanted.spec.Cluster.Spec.KubernetesVersion); err != nil {
		return err
	}
	if err := c.checkFlags(ctx, wanted); err != nil {
		return err
	}
	if err := c.checkAPI(ctx); err != nil {
		return err
	}
	if err = c.grow(ctx, wanted, progress); err == nil {
		err = c.checkFitToShrink(ctx, wanted)
	}
	for _, in := range c.surplus(wanted) {
		if err == nil {
			err = c.drain(ctx, in, drainTimeout, progress)
		}
	}
	if err == nil {
		err = cmp.Or(c.setKey(wanted), context.Cause(ctx))
	}
	// From here on the caller's going away must not leave work half done.
	finishing, cancel := c.WhileAlive(context.WithoutCancel(ctx))
	defer cancel()
	if err != nil && c.alive.Err() != nil {
		// The next start goes back.
		return context.Cause(c.alive)
	} else if err != nil {
		say(progress, "Going back to the last spec")
		return errors.Join(err, c.conform(finishing, progress))
	}
	return c.commit(finishing, wanted, progress)
}

// checkAPI spares a change the long waits of a control plane that is down.
func (c *Cluster) checkAPI(ctx context.Context) error {
	var running int
	for _, m := range c.members() {
		if m.etcdMember() != nil {
			running++
		}
	}
	if running > len(c.controlPlane.EtcdMembers())/2 {
		return ctx.Err()
	}
	return errors.New("too little of the control plane is running: bring it back with 'local-cluster cloud start NAME', or with 'local-cluster stop' and then this again")
}

// grow makes the instances that are missing, or have never booted, and waits until they can be used.
func (c *Cluster) grow(ctx context.Context, wanted *target, progress io.Writer) error {
	if hosted := c.instance(shape.Hosted); hosted != nil && wanted.spec.ControlPlaneGroup() != nil {
		say(progress, "Moving the control plane onto instances")
		if err := c.terminate(ctx, hosted); err != nil {
			return err
		}
	}
	if err := c.openToJoiners(ctx, wanted.spec); err != nil {
		return err
	}
	var made []*instance
	for _, s := range wanted.shapes {
		if missing, err := c.lacks(ctx, s.Name); err != nil {
			return err
		} else if !missing || s.Name == shape.Hosted {
			continue
		}
		say(progress, "Creating %s", s.Name)
		in, err := c.launch(ctx, s, wanted.programs)
		if err != nil {
			return err
		}
		made = append(made, in)
	}
	if err := awaitBoots(ctx, made, true); err != nil {
		return err
	}
	return c.awaitUsable(ctx, made, c.runs(shape.CloudManager))
}

func (c *Cluster) lacks(ctx context.Context, name string) (bool, error) {
	in := c.instance(name)
	if in == nil || in.hosted() {
		return in == nil, nil
	}
	machine, err := c.Cloud.GetInstance(ctx, cloudapi.Ref{ID: in.machine.ID})
	state := in.state()
	return machine.State == cloudapi.Terminated || !state.booted && state.failure != nil, err
}

// setKey restarts the API servers one at a time, if the key is new.
func (c *Cluster) setKey(wanted *target) error {
	key, err := wanted.key()
	if err != nil {
		return err
	}
	return c.controlPlane.SetKey(key, func() error {
		for _, m := range c.members() {
			if c.alive.Err() != nil {
				return context.Cause(c.alive)
			}
			if server := m.keeper(shape.APIServer); server != nil {
				if err := server.restart(); err != nil {
					return fmt.Errorf("give %s the new key: %w", m.boot.shape.Name, err)
				}
			}
		}
		return nil
	})
}

func (c *Cluster) commit(ctx context.Context, wanted *target, progress io.Writer) error {
	if err := c.folder.commit(wanted.spec); err != nil {
		return err
	}
	c.mu.Lock()
	c.current = wanted
	c.mu.Unlock()
	return errors.Join(c.folder.linkKubectl(wanted.programs.Kubectl), c.conform(ctx, progress))
}

// conform removes what the applied spec has no place for, and undoes what a change that
// was cut short has left. It does nothing if there is none of either.
func (c *Cluster) conform(ctx context.Context, progress io.Writer) error {
	wanted := c.target()
	ctx, cancel := c.patiently(ctx)
	defer cancel()
	if err := c.removeSurplus(ctx, wanted, progress); err != nil {
		return err
	}
	if hosted, ok := wanted.shapeOf(shape.Hosted); ok && c.instance(shape.Hosted) == nil {
		say(progress, "Moving the control plane off its instances")
		in, err := c.launch(ctx, hosted, wanted.programs)
		if err == nil {
			err = awaitBoots(ctx, []*instance{in}, true)
		}
		if err != nil {
			return err
		}
	}
	if err := c.noteServedVersion(); err != nil {
		return err
	}
	// A connection may have ended with an API server that has gone.
	err := await(ctx, func() error {
		return errors.Join(c.deleteDepartedNodes(ctx), c.uncordon(ctx), c.publish(ctx, wanted.spec))
	})
	if err != nil {
		return err
	}
	// Every key is kept, so a Secret that an admission policy holds back stays readable.
	if err := c.controlPlane.RewriteSecrets(ctx, c.Client); err != nil {
		say(progress, "The next apply or start will try again to %v", err)
	}
	return nil
}
