package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

var errHeld = errors.New("it is still in use")

// holds reports whether the Service provably has a part in a managed public IP. The official
// tags alone prove nothing: a namesake in another cluster has the same.
func (d *decider) holds(ip *publicIP, frontends []*frontend) bool {
	if tags := ip.Value.Tags; !d.manages(ip) || !d.listedIn(tags) {
		return false
	}
	return d.marked(ip.Value.Tags) || d.namesPublicIP(ip.ID.Name()) ||
		slices.ContainsFunc(frontends, func(f *frontend) bool { return publicIPOf(f).Is(ip.ID) }) ||
		slices.Contains(d.announced(), addressOf(ip)) && !slices.Contains(d.AdditionalIPs, addressOf(ip))
}

// decideReleases gives up every public IP but the targets'. The last user deletes it.
func (d *decider) decideReleases() {
	frontends := d.frontendsIn(d.seen.layout(false))
	for _, ip := range d.seen.publicIPs {
		if !d.holds(ip, frontends) || slices.ContainsFunc(d.targets, func(t target) bool { return t.publicIP.Is(ip.ID) }) {
			continue
		}
		c := change{
			Summary: "take the Service out of the tags of the public IP " + ip.ID.Name(),
			Old:     strings.Join(users(ip.Value.Tags), ","), New: strings.Join(slices.DeleteFunc(users(ip.Value.Tags), d.isKey), ","),
		}
		if len(users(ip.Value.Tags)) == 1 {
			c = change{Summary: "delete the public IP " + ip.ID.Name(), Old: publicIPText(ip), Destructive: true}
			if holder := d.stillHolding(ip); holder != "" && len(d.targets) > 0 {
				d.notice(false, "%v", held(ip, holder))
				continue
			}
		}
		d.add([]change{c}, func(ctx context.Context, r *run) error {
			err := arm.Retry(ctx, func() error { return d.release(ctx, r.client, ip.ID) })
			// It must not keep the new address out of the Service's status.
			if errors.Is(err, errHeld) && len(d.targets) > 0 {
				cloudprovider.Notify(ctx, cloudprovider.Notice{Message: err.Error()})
				return nil
			}
			return err
		})
	}
}

// stillHolding returns what will have a public IP once the balancer is changed.
func (d *decider) stillHolding(ip *publicIP) arm.ID {
	if holder := holderOf(ip); !holder.Within(d.seen.sides[false].id) ||
		slices.ContainsFunc(d.after[false].FrontendIPConfigurations, func(f *frontend) bool { return publicIPOf(f).Is(ip.ID) }) {
		return holder
	}
	return ""
}

func held(ip *publicIP, holder arm.ID) error {
	return fmt.Errorf("the public IP %s cannot be deleted: %w by %s: free it, or remove its tag %s to keep it", ip.ID.Name(), errHeld, holder.Key(), serviceTags[0])
}

func (r *request) release(ctx context.Context, client *arm.Client, id arm.ID) error {
	ip, err := arm.Settled[armnetwork.PublicIPAddress](ctx, client, id)
	if err != nil || ip == nil || !r.manages(ip) || !r.listedIn(ip.Value.Tags) {
		return err
	}
	draft := ip.Draft()
	others := slices.DeleteFunc(users(draft.Tags), r.isKey)
	if holder := holderOf(ip); len(others) == 0 && holder != "" {
		return held(ip, holder)
	} else if len(others) == 0 {
		return arm.Delete(ctx, client, ip)
	}
	setOfficial(&draft.Tags, serviceTags, strings.Join(others, ","))
	if arm.DeleteTag(draft.Tags, r.markKey()); r.isKey(arm.Tag(draft.Tags, labelTags...)) {
		setOfficial(&draft.Tags, labelTags, "")
	}
	_, err = arm.Put(ctx, client, id, ip, draft)
	return err
}

// spareLinks fails if a private link service depends on one of the frontends. They are not
// managed, so they must not be broken either.
func (b *Balancers) spareLinks(ctx context.Context, r *request, balancer arm.ID, frontends []*frontend) error {
	config := r.settings
	for _, name := range slices.Compact([]string{cmp.Or(config.Balancers.PrivateLinkGroup, config.ResourceGroup), cmp.Or(r.PrivateLinkGroup, config.Balancers.PrivateLinkGroup, config.ResourceGroup)}) {
		links, err := b.links.get(ctx, arm.Group(config.Network.Subscription, name).Network("privateLinkServices"))
		if err != nil && !arm.Denied(err) && !arm.GroupNotFound(err) {
			return err
		}
		for _, link := range links {
			for _, used := range present(arm.Value(link.Value.Properties).LoadBalancerFrontendIPConfigurations) {
				if slices.ContainsFunc(frontends, func(f *frontend) bool { return arm.Of(used.ID).Is(balancer.Child("frontendIPConfigurations", *f.Name)) }) {
					return fmt.Errorf("the private link service %s in %s uses the Service's frontend, and is not managed even with %sazure-pls-create: delete it first", link.ID.Name(), name, annotation.Prefix)
				}
			}
		}
	}
	return nil
}
