package balancer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/firewall"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

// addresses has those of a Service's public IPs.
type addresses = map[v1.IPFamily]netip.Addr

// decider turns a request and what was observed into a plan.
type decider struct {
	*request
	plan
	seen *observed
	// opened are the security rules that were seen.
	opened *firewall.Group

	// targets is empty if the Service is to have nothing.
	targets []target
	public  addresses
	// after and securityDraft are as they will be once the steps so far are applied.
	after         map[bool]layout
	securityDraft *securityGroup
	// holdsPublic is true of an adopted Service that asks to be internal and is public.
	holdsPublic bool
}

func newDecider(r *request, seen *observed) *decider {
	d := &decider{request: r, seen: seen, public: addresses{}, after: map[bool]layout{false: seen.layout(false), true: seen.layout(true)}}
	d.securityDraft = new(arm.Value(arm.Value(seen.group).Value))
	d.opened = firewall.Read(arm.Value(d.securityDraft.Properties).SecurityRules)
	if r.InternalMisspelt && !r.ApplyAll && r.isIn(d.after[false]) && !r.isIn(d.after[true]) {
		d.holdsPublic, r.Internal = true, false
	}
	return d
}

// decide checks the whole Service before it plans any write. Members is what the pools need.
func (d *decider) decide(members pools.Outcome) error {
	d.check()
	rules := d.rules(d.seen.layout(d.Internal))
	if err := d.admit(); err != nil {
		return err
	}
	marked := false
	for _, family := range d.families {
		t, stored, err := d.target(family)
		if err != nil {
			return err
		}
		if d.targets = append(d.targets, t); !d.Internal {
			d.decidePublicIP(family, t.publicIP, stored)
			marked = marked || stored == nil || d.manages(stored)
		}
	}
	side := d.seen.sides[d.Internal]
	wanted, unwanted := share{request: d.request, targets: d.targets, rules: rules, pools: side.poolNames(), marks: !marked}, share{request: d.request}
	wanted.hadMark = slices.ContainsFunc(d.seen.publicIPs, func(ip *publicIP) bool { return d.marked(ip.Value.Tags) })
	own, err := wanted.applyTo(d.after[d.Internal])
	if err != nil {
		return err
	}
	other, _ := unwanted.applyTo(d.after[!d.Internal]) // Only a new rule can be refused.
	d.guardLinks(d.Internal, own)
	d.guardLinks(!d.Internal, other)

	early, late := d.closings()
	if err := d.decideSecurity(func(*run) []firewall.Claim { return early }, false); err != nil {
		return err
	}
	d.decideBalancer(d.Internal, wanted, own)
	if err := d.decideSecurity(func(r *run) []firewall.Claim { return d.openings(r) }, true); err != nil {
		return err
	}
	d.decideMembers(members)
	if err := d.decideSecurity(func(r *run) []firewall.Claim { return d.leftBehind(late, r) }, false); err != nil {
		return err
	}
	d.decideBalancer(!d.Internal, unwanted, other)
	d.decideReleases()
	return nil
}

// decideDeletion reads the cloud, and not the spec, which may have changed.
func (d *decider) decideDeletion() error {
	d.holdsPublic = false
	if err := d.refuseBasic(false); err != nil {
		return err
	}
	unwanted, edits := share{request: d.request}, map[bool]edited{}
	for _, internal := range []bool{false, true} {
		edits[internal], _ = unwanted.applyTo(d.after[internal]) // Only a new rule can be refused.
		d.guardLinks(internal, edits[internal])
	}
	early, _ := d.closings()
	if err := d.decideSecurity(func(*run) []firewall.Claim { return early }, arm.Value(d.seen.group).Value != nil && (d.seen.group.Busy() || d.seen.group.Failed())); err != nil {
		return err
	}
	d.decideBalancer(false, unwanted, edits[false])
	d.decideBalancer(true, unwanted, edits[true])
	d.decideReleases()
	return nil
}

func (d *decider) refuseBasic(wanted bool) error {
	for internal, l := range d.after {
		if isBasic(l.model) && (d.isIn(l) || wanted && internal == d.Internal) {
			return d.seen.sides[internal].refuseBasic()
		}
	}
	return nil
}

// refuseStray keeps a wrong name from giving the Service a second address and closing its first.
func (d *decider) refuseStray() error {
	if d.seen.stray == "" {
		return nil
	}
	return invalid("the Service is on the balancer %s in %s, but this manager's is %s: correct --cluster-name, or loadBalancerName and loadBalancerResourceGroup in the cloud config",
		d.seen.stray.Name(), strings.ToLower(d.seen.stray.NameOf("resourceGroups")), d.seen.sides[d.Internal].id.Name())
}

// admit lets a balancer that exists keep what the official provider let pass.
func (d *decider) admit() error {
	if err := cmp.Or(d.refuseStray(), d.refuseBasic(true)); err != nil {
		return err
	}
	problems, warnings := d.Errors, d.Warnings
	// A doubt also keeps a Service from moving to the other balancer: "yes" is not "false".
	if d.isIn(d.after[d.Internal]) {
		warnings = slices.Concat(d.Doubts, warnings)
	} else {
		problems = slices.Concat(problems, d.Doubts)
	}
	for _, warning := range warnings {
		d.notice(false, "%s", warning)
	}
	if len(problems) > 0 {
		return invalid("%s", strings.Join(problems, "; "))
	}
	for _, refusal := range d.Refusals {
		d.notice(true, "%s", refusal)
	}
	for _, address := range without(d.AdditionalIPs, d.additional()) {
		if _, f := d.frontendAt(address); !d.usesAlready(f) {
			d.notice(true, "%s has %s, which is another Service's, so no security rule is written for it: remove it", annotation.AdditionalIPs, address)
		}
	}
	if d.holdsPublic {
		d.notice(true, "the Service stays PUBLIC, as the official provider read %s, and its security rules are left alone: write exactly \"true\", or set %s to true, to move it to a private address",
			annotation.Internal, setting.ApplyAll)
		return nil
	}
	return d.checkGroup()
}

func (d *decider) target(family v1.IPFamily) (t target, stored *publicIP, err error) {
	if d.Internal {
		t, err = d.privateTarget(family)
		return t, nil, err
	}
	t.family = family
	if t.publicIP, stored, err = d.publicTarget(family); err != nil {
		return t, nil, err
	}
	reachable := family == v1.IPv4Protocol || d.seen.subnet == nil || hasFamily(d.seen.subnet, family) || slices.ContainsFunc(d.seen.nodes.Wanted, netip.Addr.Is6)
	if !reachable && d.frontendFor(d.after[false], t) == nil {
		err = d.lacksFamily(family)
	}
	return t, stored, err
}

func (d *decider) guardLinks(internal bool, e edited) {
	if len(e.dropped) > 0 {
		guard := step{apply: func(ctx context.Context, r *run) error {
			return r.spareLinks(ctx, d.request, d.seen.sides[internal].id, e.dropped)
		}}
		d.steps = slices.Insert(d.steps, 0, guard)
	}
}

// decideBalancer also waits for an operation that a killed manager may have left running.
func (d *decider) decideBalancer(internal bool, s share, e edited) {
	side, stored, wanted := d.seen.sides[internal], d.seen.balancers[internal], len(s.targets) > 0
	if len(e.changes) == 0 && wanted && stored.Failed() {
		e.did(change{Summary: "provision the balancer again"})
	}
	if wanted && stored == nil {
		e.changes = slices.Insert(e.changes, 0, change{Summary: "create the balancer " + side.id.Name()})
	} else if side.goesWith(stored, d.after[internal]) {
		e.did(change{Summary: "delete the balancer " + side.id.Name(), Old: poolsText(d.after[internal]), Destructive: true})
	}
	// A frontend that was removed in an operation that is running, or has failed, may still hold its address.
	unsettled := (stored.Busy() || stored.Failed()) && (wanted || len(d.targets) == 0 || len(without(d.announced(), d.addressesIn(d.after[d.Internal], d.public))) > len(d.AdditionalIPs))
	if len(e.changes) == 0 && (!unsettled || isBasic(stored.Value)) {
		return
	}
	d.add(e.changes, func(ctx context.Context, r *run) (err error) {
		if wanted && d.Internal && slices.ContainsFunc(s.targets, func(t target) bool { return d.frontendFor(r.layout, t) == nil }) {
			if s.zones, err = r.zones(ctx); err != nil {
				return err
			}
		}
		result, err := side.Edit(ctx, d.key(), func(draft *loadBalancer) (bool, error) {
			e, err := s.applyTo(open(side.id, draft))
			return len(e.changes) > 0, err
		})
		if wanted {
			r.layout, r.edited = view(side.id, result), true
		}
		return err
	})
}

func (d *decider) decideMembers(foreseen pools.Outcome) {
	side := d.seen.sides[d.Internal]
	if side.preset {
		return
	}
	var changes []change
	for _, family := range d.families {
		changes = append(changes, foreseen.Changes[family]...)
		for _, trouble := range foreseen.Troubles[family] {
			d.notice(false, "%s", trouble)
		}
	}
	d.add(changes, func(ctx context.Context, r *run) error {
		if len(changes) == 0 && !r.edited {
			return nil
		}
		return side.sync(ctx, d.families, r.nodes)
	})
}

func (s *side) sync(ctx context.Context, families []v1.IPFamily, nodes []*v1.Node) error {
	outcome, err := s.members.Sync(ctx, families, nodes)
	for _, family := range families {
		for _, trouble := range outcome.Troubles[family] {
			cloudprovider.Notify(ctx, cloudprovider.Notice{Message: trouble})
		}
	}
	if err != nil {
		return fmt.Errorf("setting the backends of the balancer %s: %w", s.id.Name(), err)
	}
	return nil
}

func (t target) addressIn(f *frontend, public addresses) netip.Addr {
	if t.publicIP != "" {
		return public[t.family]
	}
	return privateAddressOf(f)
}

// addressesIn returns those of the targets that have one, in the balancer's order.
func (d *decider) addressesIn(l layout, public addresses) (all []netip.Addr) {
	byFrontend := map[*frontend]netip.Addr{}
	for _, t := range d.targets {
		if f := d.frontendFor(l, t); f != nil {
			byFrontend[f] = t.addressIn(f, public)
		}
	}
	for _, f := range l.FrontendIPConfigurations {
		if byFrontend[f].IsValid() {
			all = append(all, byFrontend[f])
		}
	}
	return all
}
