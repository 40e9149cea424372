package localcluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/process"
)

var errStale = errors.New("another command has changed the cluster's spec meanwhile: run this again")

func (c *Cluster) start(ctx context.Context, revision string) error {
	wanted := c.target()
	applied, err := c.folder.applied()
	if err != nil {
		return err
	} else if applied.Revision != revision {
		return errStale
	}
	if err := c.folder.checkVersionStep(wanted.spec.Cluster.Spec.KubernetesVersion); err != nil {
		return err
	}
	if err := c.prepareMachine(); err != nil {
		return err
	}
	ctx, cancel := c.WhileAlive(klog.NewContext(ctx, c.logger))
	defer cancel()
	// What needs no cluster comes first, so that a bad flag fails at once.
	if err := c.checkFlags(ctx, wanted); err != nil {
		return err
	}
	if err := c.openCloud(ctx, applied.Spec != nil); err != nil {
		return err
	}
	if err := c.openControlPlane(); err != nil {
		return err
	}
	if err := c.findInstances(ctx, applied.Spec); err != nil {
		return err
	}
	if c.stopAnswering, err = c.answer(); err != nil {
		c.stopAnswering = func() error { return nil }
		return err
	}
	// A spec that is new has to prove itself. One that was applied must start even with a broken instance.
	onTrial := !sameSpec(wanted.spec, applied.Spec)
	if err := c.bootAll(ctx, onTrial); err != nil {
		return err
	}
	if err := c.commit(ctx, wanted, c.progress); err != nil {
		return err
	}
	return c.awaitPodNetworks(ctx)
}

func sameSpec(spec, applied *clusterspec.Spec) bool {
	if applied == nil {
		return false
	}
	encoded, err := encodeApplied(spec)
	encodedApplied, appliedErr := encodeApplied(applied)
	return err == nil && appliedErr == nil && bytes.Equal(encoded, encodedApplied)
}

func (c *Cluster) prepareMachine() error {
	spec := c.target().spec
	if spec.Real() {
		if !c.sandboxed() {
			return errors.New("a cluster with real nodes must be started in a sandbox")
		}
		if err := network().SetUpRouter(); err != nil {
			return err
		}
	}
	if _, err := process.FreePort(int(spec.Cluster.Spec.APIServer.Port)); err != nil {
		return fmt.Errorf("spec.apiServer.port: %w", err)
	}
	if err := c.folder.rotateLogs(); err != nil {
		return fmt.Errorf("rotate the logs: %w", err)
	}
	log, err := os.OpenFile(c.folder.path(logsFolder, "local-cluster.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	c.onStop(log.Close)
	c.logger = textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))
	return nil
}

func (c *Cluster) openCloud(ctx context.Context, resumed bool) (err error) {
	f := c.folder
	// A cluster that has lost its cloud must not be given an empty one: its
	// manager would take every instance and disk for gone.
	if resumed || f.has(cloudFolder) {
		if c.cloud, err = localcloud.Open(ctx, CloudDir(f.dir)); err != nil {
			return f.unusable(err)
		}
	} else if c.cloud, err = localcloud.Create(ctx, CloudDir(f.dir), localcloud.Options{Real: c.sandboxed()}); err != nil {
		return err
	}
	c.onStop(c.cloud.Close)
	// A run may have been killed between making its cloud and recording its spec.
	if c.cloud.Real != c.sandboxed() {
		return f.unusable(fmt.Errorf("real: the cloud was created with %t", c.cloud.Real))
	}
	c.Cloud = c.cloud.Client()
	c.onStop(func() error { c.Cloud.Close(); return nil })
	if resumed {
		say(c.progress, "Resuming cluster %q in %s", c.name, f.dir)
	} else {
		say(c.progress, "Creating cluster %q in %s", c.name, f.dir)
		if err := f.commit(c.target().spec); err != nil {
			return err
		}
	}
	return c.cloud.WriteProviderConfig(f.path(cloudConfigFile), c.name)
}

func (c *Cluster) openControlPlane() (err error) {
	wanted := c.target()
	s := wanted.spec.Cluster.Spec
	options := controlplane.Options{
		Dir: c.folder.path(controlPlaneFolder), LogDir: c.LogDir(),
		ServiceCIDRs: s.Networking.ServiceCIDRs, Port: int(s.APIServer.Port), Audit: true, Durable: true,
	}
	if c.sandboxed() {
		// Pods keep the address from one run to the next.
		options.NodeAddress, options.Port = clusterspec.Gateway().Addr(), cmp.Or(options.Port, realAPIServerPort)
	}
	if c.controlPlane, err = controlplane.Open(options); err != nil {
		return err
	}
	c.onStop(c.controlPlane.Stop)
	c.onStop(c.dismissStandIns)
	if err := c.setKey(wanted); err != nil {
		return err
	}
	if c.Client, err = kubernetes.NewForConfig(c.controlPlane.AdminConfig()); err != nil {
		return err
	}
	if err := c.controlPlane.WriteKubeconfig(c.Kubeconfig(), "admin", "system:masters"); err != nil {
		return err
	}
	if c.sandboxed() {
		return c.prepareRealNodes()
	}
	return nil
}

// bootAll gives up as soon as the control plane is lost, which the nodes would take minutes to notice.
func (c *Cluster) bootAll(ctx context.Context, onTrial bool) error {
	if err := os.MkdirAll(c.folder.path(doorsFolder), 0o700); err != nil {
		return err
	}
	controlPlane, err := c.resume(ctx, c.target().withRole(clusterspec.ControlPlane))
	if err != nil {
		return err
	}
	c.startStandIns(ctx, func(member int) bool { return member > len(controlPlane) })
	hopeful, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for hopeful.Err() == nil {
			if err := c.checkControlPlane(controlPlane, onTrial); err != nil {
				giveUp(err)
			}
			time.Sleep(pollInterval)
		}
	}()
	err = c.bootOn(hopeful, controlPlane, onTrial)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return cmp.Or(context.Cause(hopeful), c.checkControlPlane(controlPlane, onTrial), err)
}

// checkControlPlane says why waiting for the control plane would be in vain.
func (c *Cluster) checkControlPlane(controlPlane []*instance, onTrial bool) error {
	members := c.controlPlane.EtcdMembers()
	powered, votes := 0, len(members)
	for _, in := range controlPlane {
		switch state := in.state(); {
		case state.failure != nil && onTrial && in.fresh:
			return state.failure
		case state.phase != off:
			powered++
		case slices.Contains(members, in.shape.Setup.Member):
			votes--
		}
	}
	if powered == 0 || len(members) > 0 && votes <= len(members)/2 {
		return cmp.Or(failuresOf(controlPlane), errors.New("the control plane was powered off as it started"))
	}
	return nil
}

// bootOn starts the nodes once the control plane has an API, and waits for both.
func (c *Cluster) bootOn(ctx context.Context, controlPlane []*instance, onTrial bool) error {
	err := await(ctx, func() error {
		if !slices.ContainsFunc(c.members(), func(m *member) bool { return m.running(shape.APIServer) != nil }) {
			return errors.New("no API server is ready")
		}
		return nil
	})
	if err != nil {
		return err
	}
	say(c.progress, "kube-apiserver is ready at %s", c.controlPlane.AdminConfig().Host)
	if err := errors.Join(c.prepareAPI(ctx), c.openDoor()); err != nil {
		return err
	}
	close(c.apiPrepared)

	nodes, err := c.resume(ctx, c.target().withRole(clusterspec.Node))
	if err == nil {
		err = awaitBoots(ctx, nodes, onTrial)
	}
	if err != nil {
		return err
	}
	for _, in := range nodes {
		if state := in.state(); state.phase == up {
			c.Registered = append(c.Registered, *state.node)
		}
	}
	say(c.progress, "Nodes have registered: %d", len(c.Registered))
	close(c.nodesRegistered)
	return awaitBoots(ctx, controlPlane, onTrial)
}
