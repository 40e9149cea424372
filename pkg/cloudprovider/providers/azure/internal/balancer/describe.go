package balancer

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

type piece = cloudprovider.Resource

// DescribeLoadBalancer looks where a deletion would, so it needs nothing of the Service's spec.
func (b *Balancers) DescribeLoadBalancer(ctx context.Context, cluster string, service *v1.Service) ([]cloudprovider.Resource, error) {
	d, err := b.look(ctx, cluster, service, nil, true)
	if err != nil {
		return nil, err
	}
	pieces := slices.Concat(d.describeSide(false), d.describeSide(true))
	if d.seen.stray != "" {
		pieces = append(pieces, piece{Kind: "load balancer", ID: d.seen.stray.Name(), Detail: "has the Service, but is not one that this manager's config names"})
	}
	return slices.Concat(pieces, d.describePublicIPs(), d.describeSecurity()), nil
}

func (d *decider) describeSide(internal bool) []piece {
	l := d.after[internal]
	if !d.isIn(l) && !d.marked(l.model.Tags) {
		return nil
	}
	scheme := "public"
	if internal {
		scheme = "internal"
	}
	pieces := []piece{{Kind: "load balancer", ID: l.id.Name(), Detail: scheme + ", shared by the cluster's Services" + trouble(d.seen.balancers[internal])}}
	for _, f := range d.frontendsIn(l) {
		pieces = append(pieces, piece{Kind: "frontend", ID: arm.Value(f.Name), Detail: frontendText(f)})
	}
	usedProbes, usedPools := map[string]bool{}, map[string]bool{}
	for _, r := range d.rulesIn(l) {
		spec := specOf(r)
		usedProbes[spec.probe], usedPools[spec.pool] = true, true
		pieces = append(pieces, piece{Kind: "rule", ID: *r.Name, Detail: spec.describe() + ", " + spec.text()})
	}
	for _, p := range l.Probes {
		if usedProbes[lower(p.Name)] || d.owns(p.Name) {
			pieces = append(pieces, piece{Kind: "probe", ID: arm.Value(p.Name), Detail: specOfProbe(p).text()})
		}
	}
	for _, pool := range l.BackendAddressPools {
		if usedPools[lower(pool.Name)] {
			pieces = append(pieces, piece{Kind: "backend pool", ID: arm.Value(pool.Name), Detail: phrase.Count(pools.Size(pool), "member")})
		}
	}
	return pieces
}

func (d *decider) describePublicIPs() (pieces []piece) {
	frontends := d.frontendsIn(d.after[false])
	for _, ip := range d.seen.publicIPs {
		detail := publicIPText(ip) + trouble(ip)
		if !d.holds(ip, frontends) {
			if !slices.ContainsFunc(frontends, func(f *frontend) bool { return publicIPOf(f).Is(ip.ID) }) {
				continue
			}
			detail += ", not managed"
		} else if others := slices.DeleteFunc(users(ip.Value.Tags), d.isKey); len(others) > 0 {
			detail += ", shared with " + phrase.List(others)
		}
		pieces = append(pieces, piece{Kind: "public IP", ID: ip.ID.Name(), Detail: detail})
	}
	return pieces
}

func (d *decider) describeSecurity() []piece {
	addresses := slices.Concat(d.additional(), d.recorded(d.seen.group))
	for _, l := range d.after {
		for _, f := range d.frontendsIn(l) {
			addresses = append(addresses, d.seen.address(f))
		}
	}
	front, back := d.oldPorts()
	if len(back) > 0 {
		addresses = slices.Concat(addresses, d.seen.nodes.Tolerated, d.recordedNodes(d.securityDraft.Tags, d.opened))
	}
	return d.opened.Describe(addresses, slices.Concat(front, back))
}

// trouble continues a detail, unless the resource is at rest.
func trouble[T any](r *arm.Resource[T]) string {
	if r.Busy() || r.Failed() {
		return ", " + strings.ToLower(r.State)
	}
	return ""
}
