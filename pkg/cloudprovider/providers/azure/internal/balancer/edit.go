package balancer

import (
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// share is what one Service wants of one balancer. With no targets, it wants nothing.
type share struct {
	*request
	targets []target
	rules   []wantedRule
	pools   map[v1.IPFamily]string
	zones   []string
	// marks says that no public IP records whose these parts are, so the balancer must.
	marks bool
	// hadMark says that one did until now.
	hadMark bool
}

// edited is what a change of a balancer did.
type edited struct {
	changes []change
	// dropped are the frontends that went.
	dropped []*frontend
}

func (e *edited) did(c change) { e.changes = append(e.changes, c) }

// applyTo changes only the Service's own parts, and the few that Services share.
func (s share) applyTo(l layout) (e edited, err error) {
	wasIn, before := s.isIn(l), s.frontendsIn(l)
	probeOf := map[string]string{}
	for _, r := range s.rulesIn(l) {
		probeOf[lower(r.Name)] = specOf(r).probe
	}
	frontends := s.setFrontends(l, &e, before)
	if err := s.setRules(l, &e, frontends); err != nil {
		return e, err
	}
	s.setProbes(l, &e, probeOf)
	if len(s.targets) == 0 {
		if arm.DeleteTag(l.model.Tags, s.markKey()) {
			e.did(change{Summary: "remove the Service's tag from the balancer"})
		}
		return e, nil
	}
	for _, t := range s.targets {
		if name := s.pools[t.family]; !slices.ContainsFunc(l.BackendAddressPools, func(p *armnetwork.BackendAddressPool) bool { return strings.EqualFold(arm.Value(p.Name), name) }) {
			l.BackendAddressPools = append(l.BackendAddressPools, &armnetwork.BackendAddressPool{Name: &name})
			e.did(change{Summary: "add the pool " + name})
		}
	}
	if l.model.ID == nil {
		l.model.Location, l.model.ExtendedLocation = &s.settings.Location, s.edgeZone()
		l.model.SKU = &armnetwork.LoadBalancerSKU{Name: new(armnetwork.LoadBalancerSKUNameStandard)}
	}
	e.changes = append(e.changes, retag("set the balancer's tags", &l.model.Tags, s.settings.Tags.Wanted, s.settings.Tags.System)...)
	if s.marks && (!wasIn || s.hadMark) && len(e.changes) > 0 {
		s.mark(&l.model.Tags)
	}
	return e, nil
}

func (r *request) edgeZone() *armnetwork.ExtendedLocation {
	if r.settings.EdgeZone == "" {
		return nil
	}
	return &armnetwork.ExtendedLocation{Name: &r.settings.EdgeZone, Type: new(armnetwork.ExtendedLocationTypesEdgeZone)}
}

// setFrontends drops before it adds, so that a new frontend can have the name of an old one.
func (s share) setFrontends(l layout, e *edited, before []*frontend) map[v1.IPFamily]*frontend {
	frontends := map[v1.IPFamily]*frontend{}
	for _, t := range s.targets {
		frontends[t.family] = s.frontendFor(l, t)
	}
	for _, f := range before {
		if f != frontends[v1.IPv4Protocol] && f != frontends[v1.IPv6Protocol] && ofAService(arm.Value(f.Name)) && len(s.othersOn(l, f)) == 0 {
			l.FrontendIPConfigurations = slices.DeleteFunc(l.FrontendIPConfigurations, func(other *frontend) bool { return other == f })
			e.dropped = append(e.dropped, f)
			e.did(change{Summary: "remove the frontend " + *f.Name, Old: frontendText(f), Destructive: true})
		}
	}
	for _, t := range s.targets {
		if frontends[t.family] == nil {
			frontends[t.family] = s.newFrontend(l, t, s.zones)
			l.FrontendIPConfigurations = append(l.FrontendIPConfigurations, frontends[t.family])
			e.did(change{Summary: "add the frontend " + *frontends[t.family].Name, New: frontendText(frontends[t.family])})
		}
	}
	return frontends
}

func (s share) setRules(l layout, e *edited, frontends map[v1.IPFamily]*frontend) error {
	l.LoadBalancingRules = slices.DeleteFunc(l.LoadBalancingRules, func(r *rule) bool {
		stale := s.owns(r.Name) && !slices.ContainsFunc(s.rules, func(w wantedRule) bool { return strings.EqualFold(w.name, *r.Name) })
		if stale {
			e.did(change{Summary: "remove the rule for " + specOf(r).describe(), Old: specOf(r).text(), Destructive: true})
		}
		return stale
	})
	for _, w := range s.rules {
		f, pool := frontends[w.family], s.pools[w.family]
		i := slices.IndexFunc(l.LoadBalancingRules, func(r *rule) bool { return strings.EqualFold(arm.Value(r.Name), w.name) })
		switch {
		case i >= 0 && specOf(l.LoadBalancingRules[i]) == w.bound(*f.Name, pool):
			continue
		case i >= 0:
			e.did(ruleChange(specOf(l.LoadBalancingRules[i]), w.bound(*f.Name, pool)))
			l.LoadBalancingRules[i] = w.model(l, l.LoadBalancingRules[i], *f.Name, pool)
		default:
			i, l.LoadBalancingRules = len(l.LoadBalancingRules), append(l.LoadBalancingRules, w.model(l, nil, *f.Name, pool))
			e.did(change{Summary: "add the rule for " + w.spec.describe(), New: w.bound(*f.Name, pool).text()})
		}
		for _, other := range s.othersOn(l, f) {
			if other.clashes(bindingOf(l.LoadBalancingRules[i])) {
				return invalid("%s of the address that the Service asks for is taken by the rule %s: use another port or another address", w.spec.describe(), arm.Value(other.rule))
			}
		}
	}
	return nil
}

// setProbes is given the probe that each of the Service's rules had before, by lower-case names.
func (s share) setProbes(l layout, e *edited, probeOf map[string]string) {
	var added []wantedProbe
	for _, w := range s.rules {
		if w.probe == nil {
			continue
		}
		switch i := slices.IndexFunc(l.Probes, func(p *probe) bool { return strings.EqualFold(arm.Value(p.Name), w.probe.name) }); {
		case i < 0:
			l.Probes = append(l.Probes, w.probe.model(nil))
			added = append(added, *w.probe)
		case specOfProbe(l.Probes[i]) != w.probe.spec:
			e.did(probeChange(l.Probes[i], *w.probe))
			l.Probes[i] = w.probe.model(l.Probes[i])
		}
	}
	used := map[string]bool{}
	for _, r := range l.LoadBalancingRules {
		used[nameIn(arm.Value(r.Properties).Probe)] = true
	}
	for _, t := range s.targets {
		// The official provider may have made it though no rule uses it.
		if s.local() {
			used[strings.ToLower(s.localProbeName(t.family))] = true
		}
	}
	usedShared := slices.Contains(slices.Collect(maps.Values(probeOf)), sharedProbeName)
	var removed []*probe
	l.Probes = slices.DeleteFunc(l.Probes, func(p *probe) bool {
		stale := !used[lower(p.Name)] && (s.owns(p.Name) || usedShared && lower(p.Name) == sharedProbeName)
		if stale {
			removed = append(removed, p)
		}
		return stale
	})
	e.changes = append(e.changes, s.probeTurnover(added, removed, probeOf)...)
}
