package balancer

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// ruleSpec is all of a rule that is compared. Names are in lower case.
type ruleSpec struct {
	protocol                  armnetwork.TransportProtocol
	frontPort, backPort, idle int32
	floating, reset, noSNAT   bool
	distribution              armnetwork.LoadDistribution
	frontend, pool, probe     string
}

// wantedRule is a rule, less its frontend and pool.
type wantedRule struct {
	name   string
	family v1.IPFamily
	spec   ruleSpec
	probe  *wantedProbe
}

func transport(protocol v1.Protocol) armnetwork.TransportProtocol {
	switch protocol {
	case v1.ProtocolUDP:
		return armnetwork.TransportProtocolUDP
	case v1.ProtocolSCTP:
		return armnetwork.TransportProtocolAll
	}
	return armnetwork.TransportProtocolTCP
}

func firewallProtocol(protocol armnetwork.TransportProtocol) string {
	if protocol == armnetwork.TransportProtocolAll {
		return "*"
	}
	return string(protocol)
}

func (r *request) nameFor(family v1.IPFamily, port v1.ServicePort) string {
	return r.ruleName(family, fmt.Sprintf("-%s-%d", cmp.Or(port.Protocol, v1.ProtocolTCP), port.Port))
}

// rules takes the balancer as it is, since an adopted probe may be kept.
func (r *request) rules(stored layout) (rules []wantedRule) {
	for _, family := range r.families {
		for _, port := range r.service.Spec.Ports {
			if r.haPorts() {
				rules = append(rules, r.haRule(stored, family))
				break
			} else if r.Port(port.Port).NoRule {
				continue
			}
			w := r.rule(family, port)
			if !r.Port(port.Port).NoProbe {
				w.probe = r.probe(stored, family, port, w.name)
			}
			rules = append(rules, w)
		}
	}
	return rules
}

func (r *request) rule(family v1.IPFamily, port v1.ServicePort) wantedRule {
	spec := ruleSpec{
		protocol: transport(port.Protocol), frontPort: port.Port, backPort: port.Port, idle: cmp.Or(r.IdleTimeout, 4),
		floating: r.floating(family), noSNAT: r.settings.Balancers.DisableOutboundSNAT, distribution: armnetwork.LoadDistributionDefault,
	}
	spec.reset = spec.protocol == armnetwork.TransportProtocolTCP && !r.NoTCPReset
	if !spec.floating {
		spec.backPort = port.NodePort
	}
	if r.service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		spec.distribution = armnetwork.LoadDistributionSourceIP
	}
	return wantedRule{name: r.nameFor(family, port), family: family, spec: spec}
}

// haRule has the first port's name, and the probe of the first port that gives one.
func (r *request) haRule(stored layout, family v1.IPFamily) wantedRule {
	w := r.rule(family, r.service.Spec.Ports[0])
	w.spec.protocol, w.spec.frontPort, w.spec.backPort, w.spec.reset = armnetwork.TransportProtocolAll, 0, 0, !r.NoTCPReset
	for _, port := range r.service.Spec.Ports {
		if w.probe == nil {
			w.probe = r.probe(stored, family, port, w.name)
		}
	}
	return w
}

func specOf(r *rule) ruleSpec {
	p := arm.Value(r.Properties)
	spec := ruleSpec{
		protocol: arm.Value(p.Protocol), frontPort: arm.Value(p.FrontendPort), backPort: arm.Value(p.BackendPort), idle: cmp.Or(arm.Value(p.IdleTimeoutInMinutes), 4),
		floating: arm.Value(p.EnableFloatingIP), noSNAT: arm.Value(p.DisableOutboundSnat),
		reset:        arm.Value(p.EnableTCPReset) && (arm.Value(p.Protocol) == armnetwork.TransportProtocolTCP || arm.Value(p.FrontendPort) == 0),
		distribution: cmp.Or(arm.Value(p.LoadDistribution), armnetwork.LoadDistributionDefault),
		frontend:     nameIn(p.FrontendIPConfiguration), pool: nameIn(p.BackendAddressPool), probe: nameIn(p.Probe),
	}
	if spec.pool == "" && len(p.BackendAddressPools) == 1 {
		spec.pool = nameIn(p.BackendAddressPools[0])
	}
	return spec
}

// bound returns the spec with its references.
func (w wantedRule) bound(frontend, pool string) ruleSpec {
	spec := w.spec
	spec.frontend, spec.pool, spec.probe = strings.ToLower(frontend), strings.ToLower(pool), strings.ToLower(arm.Value(w.probe).name)
	return spec
}

// model returns a copy of the stored rule, which may be nil, with the wanted values.
func (w wantedRule) model(l layout, stored *rule, frontend, pool string) *rule {
	model, s := arm.Value(stored), w.spec
	p := arm.Value(model.Properties)
	model.Name, model.Properties = cmp.Or(model.Name, &w.name), &p
	p.Protocol, p.FrontendPort, p.BackendPort, p.IdleTimeoutInMinutes = &s.protocol, &s.frontPort, &s.backPort, &s.idle
	p.EnableFloatingIP, p.EnableTCPReset, p.DisableOutboundSnat, p.LoadDistribution = &s.floating, &s.reset, &s.noSNAT, &s.distribution
	p.FrontendIPConfiguration, p.Probe = l.reference("frontendIPConfigurations", frontend), nil
	p.BackendAddressPool, p.BackendAddressPools = l.reference("backendAddressPools", pool), nil
	if w.probe != nil {
		p.Probe = l.reference("probes", w.probe.name)
	}
	return &model
}

// describe is such as "TCP/80".
func (s ruleSpec) describe() string {
	if s.frontPort == 0 {
		return "all ports"
	}
	return fmt.Sprintf("%s/%d", strings.ToUpper(string(s.protocol)), s.frontPort)
}
