package servicecidr

import (
	"context"
	"fmt"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/serviceranges"
)

const (
	finalizer     = "networking.k8s.io/service-cidr-finalizer"
	failureReason = "KubernetesServiceCIDRError"
	// gracePeriod gives every API server time to see a deletion and stop allocating.
	gracePeriod = 10 * time.Second
	// recheckDelay covers an address that comes and goes without the cache ever seeing it.
	recheckDelay = 10 * time.Second
)

func (c *controller) sync(ctx context.Context, name string) error {
	cidr, _ := c.cidrs.Get(name) // Nil if there is none.
	switch {
	case cidr == nil:
		return nil
	case cidr.DeletionTimestamp != nil:
		return c.retire(ctx, cidr)
	case !slices.Contains(cidr.Finalizers, finalizer):
		// The write brings another sync, through the watch.
		return c.setFinalizers(ctx, cidr, append(slices.Clone(cidr.Finalizers), finalizer))
	}
	return c.setCondition(ctx, cidr, ready())
}

func (c *controller) retire(ctx context.Context, cidr *networkingv1.ServiceCIDR) error {
	addresses, _ := c.addresses.List(labels.Everything()) // A cache does not fail.
	if slices.ContainsFunc(addresses, serviceranges.DependsOn(cidr, c.cachedCIDRs())) {
		return c.setCondition(ctx, cidr, inUse())
	}
	if !slices.Contains(cidr.Finalizers, finalizer) {
		return nil
	}
	if left := gracePeriod - time.Since(cidr.DeletionTimestamp.Time); left > 0 {
		return manager.Wait(left, "an API server may still be allocating from it")
	}
	if used, err := c.usedLive(ctx, cidr); err != nil {
		return fmt.Errorf("listing what depends on ServiceCIDR %s: %w", cidr.Name, err)
	} else if used {
		return manager.Wait(recheckDelay, "an address depends on it, which the caches do not yet show")
	}
	err := c.setFinalizers(ctx, cidr, slices.DeleteFunc(slices.Clone(cidr.Finalizers), func(f string) bool { return f == finalizer }))
	if err == nil {
		klog.FromContext(ctx).Info("Let a deleted ServiceCIDR go", "cidrs", cidr.Spec.CIDRs)
	}
	return err
}

func (c *controller) usedLive(ctx context.Context, cidr *networkingv1.ServiceCIDR) (bool, error) {
	client := c.loop.Client.NetworkingV1()
	list, err := client.ServiceCIDRs().List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	var all []*networkingv1.ServiceCIDR
	for i := range list.Items {
		all = append(all, &list.Items[i])
	}
	return live.Any(ctx, client.IPAddresses().List, networkingv1.LabelManagedBy+"="+serviceranges.Allocator, serviceranges.DependsOn(cidr, all))
}

func (c *controller) setFinalizers(ctx context.Context, cidr *networkingv1.ServiceCIDR, finalizers []string) error {
	changed := cidr.DeepCopy()
	changed.Finalizers = finalizers
	if err := c.write(ctx, cidr, changed); err != nil {
		return fmt.Errorf("updating the finalizers of ServiceCIDR %s: %w", cidr.Name, err)
	}
	return nil
}

func (c *controller) setCondition(ctx context.Context, cidr *networkingv1.ServiceCIDR, condition metav1.Condition) error {
	if states(cidr, condition) {
		return nil
	}
	changed := cidr.DeepCopy()
	meta.SetStatusCondition(&changed.Status.Conditions, condition)
	if err := c.write(ctx, cidr, changed, "status"); err != nil {
		return manager.Warn(cidr, failureReason, fmt.Errorf("updating the status of ServiceCIDR %s: %w", cidr.Name, err))
	}
	return nil
}

func (c *controller) write(ctx context.Context, before, after *networkingv1.ServiceCIDR, subresources ...string) error {
	written, err := patch.Locked(ctx, c.loop.Client.NetworkingV1().ServiceCIDRs(), before, after, subresources...)
	if err == nil {
		c.loop.Wrote(ctx, written)
	} else if live.Gone(err) {
		return nil
	}
	return err
}
