// Package servicecidr marks ServiceCIDRs as ready, and keeps a deleted one until no Service's
// address depends on it.
package servicecidr

import (
	"context"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	networkinglisters "k8s.io/client-go/listers/networking/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/served"
)

// gatherDelay lets a burst of changes share one pass over the addresses.
const gatherDelay = 200 * time.Millisecond

func cidrResource() schema.GroupVersionResource {
	return networkingv1.SchemeGroupVersion.WithResource("servicecidrs")
}

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:        "service-cidr-controller",
		Summary:     "Marks ServiceCIDRs as ready, and keeps a deleted one until no Service's address depends on it.",
		Account:     "service-cidrs-controller",
		EventSource: "service-cidr-controller",
		Watches:     []schema.GroupVersionResource{cidrResource(), networkingv1.SchemeGroupVersion.WithResource("ipaddresses")},
		Rules: []rbacv1.PolicyRule{
			access.Rule(networkingv1.GroupName, "servicecidrs servicecidrs/status", "patch"),
			access.Rule(networkingv1.GroupName, "servicecidrs ipaddresses", "list"),
		},
		Setup: setup,
	}
}

type controller struct {
	loop      *manager.Loop
	cidrs     networkinglisters.ServiceCIDRLister
	addresses networkinglisters.IPAddressLister
	worker    *manager.Worker[string]
}

func setup(ctx context.Context, loop *manager.Loop) error {
	if err := served.Require(ctx, loop, cidrResource()); err != nil {
		return err
	}
	cidrs, addresses := loop.Informers.Networking().V1().ServiceCIDRs(), loop.Informers.Networking().V1().IPAddresses()
	c := &controller{loop: loop, cidrs: cidrs.Lister(), addresses: addresses.Lister()}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "ipaddresses", Concurrency: 2, Sync: c.sync})
	manager.Watch(loop, cidrs.Informer(), func(_, after *networkingv1.ServiceCIDR) {
		if after != nil {
			c.worker.Add(after.Name)
		}
		c.queueDeleted()
	})
	manager.Watch(loop, addresses.Informer(), func(_, _ *networkingv1.IPAddress) { c.queueDeleted() })
	return nil
}

// queueDeleted needs no index, since a cluster has few ServiceCIDRs.
func (c *controller) queueDeleted() {
	for _, cidr := range c.cachedCIDRs() {
		if cidr.DeletionTimestamp != nil {
			c.worker.AddAfter(cidr.Name, gatherDelay)
		}
	}
}

func (c *controller) cachedCIDRs() []*networkingv1.ServiceCIDR {
	cidrs, _ := c.cidrs.List(labels.Everything()) // A cache does not fail.
	return cidrs
}
