package balancer

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/firewall"
)

// longestStem leaves room for "-IPv6" in a name of 80 characters.
const longestStem = 75

// request is a Service, read.
type request struct {
	annotation.Reading
	service  *v1.Service
	settings config.Settings
	// cluster is the cluster's name. Its UID may be empty.
	cluster, clusterUID string
	// prefix derives from the Service's UID, and begins the name of each of its parts.
	prefix   string
	families []v1.IPFamily
	began    time.Time
}

func newRequest(settings config.Settings, cluster, clusterUID string, service *v1.Service) *request {
	r := &request{
		Reading: annotation.Read(service), service: service, settings: settings, cluster: cluster, clusterUID: clusterUID,
		prefix: strings.ToLower(upstream.DefaultLoadBalancerName(service)), families: service.Spec.IPFamilies, began: time.Now(),
	}
	if len(r.families) == 0 {
		r.families = []v1.IPFamily{v1.IPv4Protocol}
	}
	return r
}

// check is for what depends on whether the balancer is internal.
func (r *request) check() {
	for _, port := range r.service.Spec.Ports {
		switch own := r.Port(port.Port); {
		case own.NoRule:
		case port.Protocol == v1.ProtocolSCTP && !r.Internal:
			r.Report(setting.Failure, "port %d is SCTP, which a public balancer cannot carry: remove the port, or set %s to true", port.Port, annotation.Internal)
		case port.NodePort == 0 && !r.haPorts() && slices.ContainsFunc(r.families, func(f v1.IPFamily) bool { return !r.floating(f) }):
			r.Report(setting.Failure, "port %d has no node port, which it needs without a floating IP: set spec.allocateLoadBalancerNodePorts to true", port.Port)
		}
	}
}

func (r *request) key() string { return r.service.Namespace + "/" + r.service.Name }

func (r *request) haPorts() bool { return r.HAPorts && r.Internal }

// floating reports whether packets keep the frontend's address and port.
func (r *request) floating(family v1.IPFamily) bool {
	return !r.NoFloatingIP && (!r.Internal || family != v1.IPv6Protocol)
}

// owns judges a frontend, rule or probe by its name.
func (r *request) owns(name *string) bool {
	return strings.HasPrefix(strings.ToLower(arm.Value(name)), r.prefix)
}

// ofAService tells the frontends that either manager made from other tools'.
var ofAService = regexp.MustCompile(`(?i)^a[0-9a-f]{31}`).MatchString

// suffix is on the IPv6 half of a dual-stack Service alone.
func (r *request) suffix(family v1.IPFamily) string {
	if family == v1.IPv6Protocol && len(r.families) > 1 {
		return "-IPv6"
	}
	return ""
}

func (r *request) subnetPart() string {
	if r.Internal && r.Subnet != "" {
		return "-" + r.Subnet
	}
	return ""
}

func cut(text string, length int) string { return text[:min(len(text), length)] }

// frontendStem is a frontend's name less the suffix.
func (r *request) frontendStem() string {
	stem := r.prefix + r.subnetPart()
	if len(stem) <= longestStem {
		return stem
	}
	stem = cut(stem, longestStem)
	if last := stem[longestStem-1] | 0x20; last < 'a' || last > 'z' {
		stem = cut(stem, longestStem-1) + "_"
	}
	return stem
}

// ruleName is that of a probe too. The tail is such as "-TCP-80".
func (r *request) ruleName(family v1.IPFamily, tail string) string {
	return cut(r.prefix+r.subnetPart(), longestStem-len(tail)) + tail + r.suffix(family)
}

func (r *request) publicIPName(family v1.IPFamily) string {
	stem := r.cluster + "-" + r.prefix
	if id := r.Pin(family).PrefixID; id != "" {
		stem += "-" + arm.ID(id).Name()
	}
	return cut(stem, longestStem) + r.suffix(family)
}

// namesPublicIP reports whether a name derives from the Service's UID. A long cluster name
// leaves too little of that to prove anything.
func (r *request) namesPublicIP(name string) bool {
	const proof = 12
	stem := strings.ToLower(cut(r.cluster+"-"+r.prefix, longestStem))
	return len(stem) > len(r.cluster)+proof && strings.HasPrefix(strings.ToLower(name), stem)
}

func (r *request) homeGroup() arm.ID {
	return arm.Group(r.settings.Network.Subscription, r.settings.ResourceGroup)
}

func (r *request) publicIPGroup() arm.ID {
	return arm.Group(r.settings.Network.Subscription, cmp.Or(r.PublicIPGroup, r.settings.ResourceGroup))
}

// subnetID is empty if the config names none.
func (r *request) subnetID() arm.ID {
	network := r.settings.Network
	name := cmp.Or(strings.TrimPrefix(r.subnetPart(), "-"), network.Subnet)
	if name == "" || network.VNet.Name == "" {
		return ""
	}
	return arm.Group(network.Subscription, network.VNet.Group).Network("virtualNetworks", network.VNet.Name, "subnets", name)
}

// announced returns the addresses in the Service's status.
func (r *request) announced() (addresses []netip.Addr) {
	for _, ingress := range r.service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// ports returns the Service's ports and its node ports.
func (r *request) ports() (front, back []firewall.Port) {
	for _, port := range r.service.Spec.Ports {
		protocol := firewallProtocol(transport(port.Protocol))
		if front = append(front, firewall.Port{Protocol: protocol, Number: port.Port}); port.NodePort != 0 {
			back = append(back, firewall.Port{Protocol: protocol, Number: port.NodePort})
		}
	}
	return front, back
}

func (r *request) access() firewall.Access {
	access := firewall.Access{Tags: r.ServiceTags, Ranges: r.Ranges}
	if !r.Internal && len(r.ServiceTags) == 0 && len(r.Ranges) == 0 && !r.BadRanges {
		access.Tags = []string{firewall.Internet}
	}
	return access
}

func (r *request) denies() bool {
	return !r.NoFirewall && (r.BadRanges || r.DenyRest && len(r.Ranges) > 0)
}
