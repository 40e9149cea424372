package annotation

import (
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
)

// declaration is one annotation.
type declaration struct {
	// name is the key less Prefix, and for a port's annotation less "port_<N>_" too.
	name              string
	value             setting.Type
	fallback, meaning string
}

const (
	noPrivateLink = "Private link services are not managed."
	sourceRanges  = "load-balancer-source-ranges"
	allowedRanges = "azure-allowed-ip-ranges"
)

// declarations binds every annotation to its field of r.
func declarations(r *Reading) []declaration {
	s := &r.Settings
	all := []declaration{
		{"azure-load-balancer-internal", internal(s), "false", "Gives the Service a private address, on the internal balancer. Write it in lower case: the official provider takes `True` for false."},
		{"azure-load-balancer-internal-subnet", name(&s.Subnet), "`subnetName`", "The subnet of the private address."},
		{"azure-load-balancer-ipv4", address(&s.IPv4.Address, v1.IPv4Protocol), "`spec.loadBalancerIP`", "A static private address, or that of a public IP that exists. Services with the same one share it."},
		{"azure-load-balancer-ipv6", address(&s.IPv6.Address, v1.IPv6Protocol), "`spec.loadBalancerIP`", "The same for IPv6."},
		{"azure-pip-name", name(&s.IPv4.Name), "", "A public IP that exists. It wins over an address and a prefix."},
		{"azure-pip-name-ipv6", name(&s.IPv6.Name), "", "The same for IPv6. A Service with no IPv4 falls back to `azure-pip-name`."},
		{"azure-load-balancer-resource-group", name(&s.PublicIPGroup), "`resourceGroup`", "The group of the public IP, and not of the balancer."},
		{"azure-pip-prefix-id", prefixID(&s.IPv4.PrefixID), "", "The public IP prefix to take a new address from."},
		{"azure-pip-prefix-id-ipv6", prefixID(&s.IPv6.PrefixID), "", "The same for IPv6, with the same fallback."},
		{"azure-dns-label-name", dnsLabel(&s.DNSLabel), "left alone", "The public IP's DNS label. An empty value removes it."},
		{"azure-pip-tags", tags(&s.PublicIPTags), "", "Tags for a managed public IP. They win over the config's."},
		{"azure-pip-ip-tags", tags(&s.IPTags), "left alone", "IP tags, such as `RoutingPreference=Internet`, for a new public IP. Later edits need `enableIPTagMutationForExistingPublicIP`."},
		{"azure-additional-public-ips", addresses(&s.AdditionalIPs), "", "Further addresses for the status and the security rules."},
		{"azure-load-balancer-tcp-idle-timeout", setting.Number(&s.IdleTimeout, 4, 100), "4", "Minutes until an idle connection is closed."},
		{"azure-load-balancer-disable-tcp-reset", flag(&s.NoTCPReset), "false", "Closes idle connections with no reset."},
		{"azure-disable-load-balancer-floating-ip", flag(&s.NoFloatingIP), "false", "Sends traffic to the Nodes' own addresses and node ports."},
		{"azure-load-balancer-enable-high-availability-ports", flag(&s.HAPorts), "false", "One rule for all ports. Internal balancers only."},
		{allowedRanges, ranges(r), "all", "The clients that may connect. Not together with `spec.loadBalancerSourceRanges`."},
		{sourceRanges, ranges(r), "all", "The same. The two are joined."},
		{"azure-allowed-service-tags", serviceTags(&s.ServiceTags), "", "Further clients that may connect."},
		{"azure-deny-all-except-load-balancer-source-ranges", flag(&s.DenyRest), "false", "With ranges, also shuts out what the group's default rules let in, such as the virtual network."},
		{"azure-disable-load-balancer-nsg-rule", flag(&s.NoFirewall), "false", "Writes no security rules, and removes earlier ones."},
	}
	for _, d := range probeDeclarations(&s.Probe) {
		d.name = "azure-load-balancer-health-probe-" + d.name
		all = append(all, d)
	}
	all = append(all,
		declaration{"azure-load-balancer-configurations", balancerChoice(r), "", "Refused. The Service goes on the cluster's one balancer."},
		declaration{"azure-pls-create", flag(&s.PrivateLink), "false", "Refused. " + noPrivateLink},
		declaration{"azure-pls-proxy-protocol", flag(&s.PrivateLinkProxy), "false", "Heeded only in the choice of probes."},
		declaration{"azure-pls-resource-group", setting.OutOfRangeIs(setting.Warning, name(&s.PrivateLinkGroup)), "", "Where to look for a private link service before a frontend is removed."},
	)
	for _, key := range []string{"name", "ip-configuration-subnet", "ip-configuration-ip-address-count", "ip-configuration-ip-address", "fqdns", "visibility", "auto-approval"} {
		all = append(all, declaration{"azure-pls-" + key, ignored(), "", noPrivateLink})
	}
	for _, key := range []string{"azure-load-balancer-mode", "azure-shared-securityrule"} {
		all = append(all, declaration{key, ignored(), "", "Obsolete."})
	}
	return all
}

func probeDeclarations(p *Probe) []declaration {
	return []declaration{
		{"protocol", probeProtocol(&p.Protocol), "tcp", "How a node port is probed. For the Cluster policy."},
		{"request-path", setting.Text(&p.Path), "`/`", "The path of an HTTP or HTTPS probe."},
		{"interval", setting.Number(&p.Interval, 5, 59), "5", "Seconds between probes."},
		{"num-of-probe", setting.Number(&p.Count, 2, 23), "2", "Probes that must fail in a row. Times the interval, it must stay below 120."},
	}
}

func portDeclarations(p *Port, ports []v1.ServicePort) (all []declaration) {
	for _, d := range probeDeclarations(&p.Probe) {
		d.name, d.fallback = "health-probe_"+d.name, "the Service's"
		all = append(all, d)
	}
	return append(all,
		declaration{"health-probe_port", probePort(&p.ProbePort, ports), "its own", "The Service port whose node port is probed, or else a port of the Nodes."},
		declaration{"no_lb_rule", flag(&p.NoRule), "false", "Makes no rule and no probe. The security group is still opened."},
		declaration{"no_probe_rule", flag(&p.NoProbe), "false", "Makes a rule with no probe."},
	)
}
