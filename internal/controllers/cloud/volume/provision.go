package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reasonProvisioning    = "Provisioning"
	reasonProvisioned     = "ProvisioningSucceeded"
	reasonProvisionFailed = "ProvisioningFailed"
)

// errReschedule means that the pod should be given another Node.
var errReschedule = errors.New("the scheduler is asked to choose again")

// awaitsDisk is true once the binder has handed a claim to this driver.
func (c *controller) awaitsDisk(claim *v1.PersistentVolumeClaim) bool {
	provisioner := cmp.Or(claim.Annotations[volumehelpers.AnnStorageProvisioner], claim.Annotations[volumehelpers.AnnBetaStorageProvisioner])
	return provisioner == c.disks.Driver && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && !populatedElsewhere(claim)
}

func (c *controller) concerns(claim *v1.PersistentVolumeClaim) bool {
	return c.awaitsDisk(claim) || hasFinalizer(claim, c.provisioning)
}

func (c *controller) syncClaim(ctx context.Context, key cache.ObjectName) error {
	claim, _ := c.claims.PersistentVolumeClaims(key.Namespace).Get(key.Name) // The only error is "not found".
	if claim == nil || !c.concerns(claim) {
		return nil
	}
	var err error
	switch volume, _ := c.volumes.Get(volumeName(claim)); {
	case volume != nil || claim.Spec.VolumeName == volumeName(claim):
		err = c.releaseClaim(ctx, claim)
	case c.awaitsDisk(claim):
		err = c.provision(ctx, claim)
	default:
		err = c.abandon(ctx, claim)
	}
	if cloud.Delayed(err) && !cloud.Throttled(err) {
		return err
	}
	return manager.Warn(claim, reasonProvisionFailed, err)
}

func (c *controller) provision(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	className := volumehelpers.GetPersistentVolumeClaimClass(claim)
	class, _ := c.classes.Get(className)
	if class == nil || class.Provisioner != c.disks.Driver {
		return manager.Stuck(fmt.Errorf("there is no StorageClass %q with provisioner %s: create it", className, c.disks.Driver))
	}
	nodeName := claim.Annotations[volumehelpers.AnnSelectedNode]
	if mode := class.VolumeBindingMode; nodeName == "" && mode != nil && *mode == storagev1.VolumeBindingWaitForFirstConsumer {
		return nil
	}
	request, err := requestFor(claim, class)
	if err != nil {
		return manager.Stuck(err)
	}
	if nodeName != "" {
		request.Zones, err = c.zoneOfNode(ctx, nodeName, class)
	} else {
		request.Zones, err = c.zonesOfCluster(claim, class)
	}
	if err != nil {
		return c.rescheduleIfAsked(ctx, claim, err)
	}

	// With the finalizer on, a claim cannot vanish while its disk is known to no volume.
	if !hasFinalizer(claim, c.provisioning) {
		if claim, err = c.editClaim(ctx, claim, func(claim *v1.PersistentVolumeClaim) { addFinalizer(claim, c.provisioning) }); err != nil {
			return err
		}
		c.loop.Events.Eventf(claim, v1.EventTypeNormal, reasonProvisioning, "%s is making a disk", c.disks.Driver)
	}
	disk, err := c.disks.Create(ctx, request)
	if errors.Is(err, cloudprovider.ErrExhausted) && nodeName != "" {
		return c.rescheduleIfAsked(ctx, claim, fmt.Errorf("creating the disk: %w; %w", err, errReschedule))
	} else if err != nil {
		return fmt.Errorf("creating the disk: %w", err)
	}

	volume, err := c.loop.Client.CoreV1().PersistentVolumes().Create(ctx, volumeFor(c.disks.Driver, claim, class, disk), metav1.CreateOptions{})
	if err == nil {
		c.loop.Wrote(ctx, volume)
		c.loop.Events.Eventf(claim, v1.EventTypeNormal, reasonProvisioned, "Created volume %s", volume.Name)
		klog.FromContext(ctx).Info("Provisioned a volume", "volume", volume.Name, "disk", disk.ID, "zones", disk.Zones)
	} else if !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the volume for disk %s: %w", disk.ID, err)
	}
	return c.releaseClaim(ctx, claim)
}

func (c *controller) zoneOfNode(ctx context.Context, name string, class *storagev1.StorageClass) ([]string, error) {
	node, err := c.node(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case node == nil:
		return nil, fmt.Errorf("the selected Node %s is gone; %w", name, errReschedule)
	case !c.cloud.Owns(node):
		return nil, manager.Stuck(fmt.Errorf("the selected Node %s is not in the %s cloud: limit the StorageClass with allowedTopologies", name, c.cloud.Name()))
	case cloud.Uninitialized(node):
		return nil, fmt.Errorf("the selected Node %s is not initialised, so its zone is unknown: see its events", name)
	case !allowed(class, node):
		return nil, fmt.Errorf("the selected Node %s is outside the allowedTopologies of StorageClass %s; %w", name, class.Name, errReschedule)
	}
	return zonesOf([]*v1.Node{node}, ""), nil
}

func (c *controller) zonesOfCluster(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) ([]string, error) {
	nodes, _ := c.nodes.List(labels.Everything()) // A lister's List cannot fail.
	nodes = slices.DeleteFunc(nodes, func(node *v1.Node) bool {
		return !c.cloud.Owns(node) || cloud.Uninitialized(node) || !allowed(class, node)
	})
	if len(nodes) == 0 {
		return nil, fmt.Errorf("no initialised Node could use a disk of StorageClass %s: add a Node, or widen the class's allowedTopologies", class.Name)
	}
	return zonesOf(nodes, claim.Name), nil
}

func (c *controller) rescheduleIfAsked(ctx context.Context, claim *v1.PersistentVolumeClaim, cause error) error {
	if !errors.Is(cause, errReschedule) {
		return cause
	}
	_, err := c.editClaim(ctx, claim, func(claim *v1.PersistentVolumeClaim) { delete(claim.Annotations, volumehelpers.AnnSelectedNode) })
	return errors.Join(cause, err)
}

// releaseClaim is not locked: the binder writes the claim at this very moment.
func (c *controller) releaseClaim(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	if !hasFinalizer(claim, c.provisioning) {
		return nil
	}
	released := claim.DeepCopy()
	removeFinalizer(released, c.provisioning)
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace), claim, released)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("removing the claim's finalizer: %w", err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}

func (c *controller) editClaim(ctx context.Context, claim *v1.PersistentVolumeClaim, change func(*v1.PersistentVolumeClaim)) (*v1.PersistentVolumeClaim, error) {
	return edit(ctx, c.loop, c.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace), claim, change)
}
