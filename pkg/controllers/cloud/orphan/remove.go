package orphan

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/manager"
)

var errWanted = errors.New("the API server shows that it is wanted")

func (c *controller) removeOrphan(ctx context.Context, k key) error {
	c.mu.Lock()
	o, still := c.orphans[k]
	c.mu.Unlock()
	if !still || time.Since(o.since) < c.grace {
		return nil
	}
	remove := c.removeBalancer
	if k.Kind == cloudprovider.OwnedVolume {
		remove = c.removeDisk
	}
	err := remove(ctx, o.Owned)
	if err != nil && !errors.Is(err, errWanted) {
		return manager.Warn(k.reference(), reasonDeleteFailed, fmt.Errorf("deleting orphan %s: %w", k, err))
	}
	c.mu.Lock()
	delete(c.orphans, k)
	c.mu.Unlock()
	if err == nil {
		c.loop.Events.Eventf(k.reference(), v1.EventTypeNormal, reasonDeleted, "Deleted %s %s, which was made for %s", o.Kind, o.ID, o.Owner)
		klog.FromContext(ctx).Info("Deleted an orphan", "owner", o.Owner)
	}
	return nil
}

func (c *controller) removeBalancer(ctx context.Context, r cloudprovider.Owned) error {
	balancers, ok := c.cloud.Balancers()
	if !ok {
		return manager.Stuck(errors.New("the provider has no load balancers"))
	}
	service, err := c.loop.Client.CoreV1().Services(r.Owner.Namespace).Get(ctx, r.Owner.Name, metav1.GetOptions{})
	if err == nil && serviceWants(service, r) {
		return errWanted
	} else if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return balancers.Delete(ctx, &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.Owner.Namespace, Name: r.Owner.Name, UID: r.OwnerUID}})
}

func (c *controller) removeDisk(ctx context.Context, r cloudprovider.Owned) error {
	disks, ok := c.cloud.Volumes()
	if !ok {
		return manager.Stuck(errors.New("the provider has no volumes"))
	}
	claim, err := c.loop.Client.CoreV1().PersistentVolumeClaims(r.Owner.Namespace).Get(ctx, r.Owner.Name, metav1.GetOptions{})
	if err == nil && claim.UID == r.OwnerUID {
		return errWanted
	} else if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	volumes := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.loop.Client.CoreV1().PersistentVolumes().List(ctx, options)
	})
	if err := volumes.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if strings.EqualFold(diskOf(object.(*v1.PersistentVolume)), r.ID) {
			return errWanted
		}
		return nil
	}); err != nil {
		return err
	}
	return disks.Delete(ctx, r.ID)
}
