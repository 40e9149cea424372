// Package nodeipam gives each Node its pod address ranges, in sizes that the cloud may
// choose. It is for clusters whose core manager leaves that to the cloud manager.
package nodeipam

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podranges"
)

// Controller declares the loop. clusterCIDR gives the value of the route loop's flag.
func Controller(c *cloud.Cloud, clusterCIDR func() string) manager.Controller {
	var o options
	var layout podranges.Layout
	return podranges.Declare(manager.Controller{
		// Under a prefix, the core loop's name would give both managers one account.
		Name:    "cloud-node-ipam-controller",
		Aliases: []string{"node-ipam"},
		Summary: "Gives each Node its pod ranges, if --allocate-node-cidrs is set. --controllers=* includes it only for a provider that asks for it, as azure does.",
		Flags:   o.addFlags,
		Validate: func() (err error) {
			if o.allocate {
				layout, err = o.layout(clusterCIDR())
			}
			return err
		},
		Setup: func(ctx context.Context, loop *manager.Loop) error {
			if !o.allocate {
				return manager.Skip("--allocate-node-cidrs is not set")
			}
			for _, flag := range o.ignored() {
				klog.FromContext(ctx).Info("Flag has no effect", "flag", flag)
			}
			policy := podranges.Uniform(o.masks)
			if o.asksCloud() {
				masker, ok := c.Masker()
				if !ok {
					return fmt.Errorf("--cidr-allocator-type is %s, but the provider %s has no masks: use %s", cloudAllocator, c.Name(), rangeAllocator)
				}
				policy = podranges.Policy{Masks: cloudMasks{c, masker}.of, Timeout: c.SyncTimeout()}
			}
			// Not Owns: with no other allocator, a Node outside the cloud would never run a pod.
			policy.Serves = c.Selects
			podranges.Setup(loop, layout, policy)
			return nil
		},
	})
}

type cloudMasks struct {
	cloud  *cloud.Cloud
	masker *cloud.Masker
}

// of never falls back on a default after an error, since a Node keeps its ranges for life.
func (m cloudMasks) of(ctx context.Context, node *v1.Node) (podranges.Masks, error) {
	switch {
	case !m.cloud.Owns(node):
		return podranges.Masks{}, nil
	case node.Spec.ProviderID == "":
		// The change of the Node ends the wait.
		return podranges.Masks{}, manager.Wait(time.Hour, "the Node has no provider ID yet")
	}
	ipv4, ipv6, err := m.masker.Masks(ctx, node)
	if err != nil {
		return podranges.Masks{}, manager.Warn(node, "CIDRAssignmentFailed", fmt.Errorf("asking the cloud how large the ranges of node %s are: %w", node.Name, err))
	}
	return podranges.Masks{IPv4: ipv4, IPv6: ipv6}, nil
}
