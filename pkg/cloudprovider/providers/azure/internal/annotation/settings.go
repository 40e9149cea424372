// Package annotation reads what a Service asks of its load balancer. Each annotation is
// declared once, and the checks and the reference page derive from that.
package annotation

import (
	"net/netip"

	"github.com/tropopause/tropopause/internal/setting"
)

const (
	// Prefix begins the key of every annotation of the official provider.
	Prefix = "service.beta.kubernetes.io/"
	// AllowAddressChange lets an edit that names no address change the public one.
	AllowAddressChange = "tropopause.dev/allow-address-change"
)

// The keys that other packages name in their messages.
const (
	Internal       = Prefix + "azure-load-balancer-internal"
	InternalSubnet = Prefix + "azure-load-balancer-internal-subnet"
	PublicIPGroup  = Prefix + "azure-load-balancer-resource-group"
	DNSLabel       = Prefix + "azure-dns-label-name"
	IPTags         = Prefix + "azure-pip-ip-tags"
	AdditionalIPs  = Prefix + "azure-additional-public-ips"
	NoFirewall     = Prefix + "azure-disable-load-balancer-nsg-rule"
	ProbePath      = Prefix + "azure-load-balancer-health-probe-request-path"
)

// Settings are the values of the annotations. A zero value means the default.
type Settings struct {
	Internal bool
	// InternalMisspelt is true if the official provider would take the Service for public.
	InternalMisspelt bool
	Subnet           string

	IPv4, IPv6    Pin
	PublicIPGroup string
	// DNSLabel and IPTags are nil if they are to be left alone.
	DNSLabel           *string
	IPTags             map[string]string
	PublicIPTags       map[string]string
	AdditionalIPs      []netip.Addr
	AllowAddressChange bool
	ApplyAll           bool

	IdleTimeout                       int32
	NoTCPReset, NoFloatingIP, HAPorts bool

	Ranges []netip.Prefix
	// BadRanges is true if a range was given that cannot be used.
	BadRanges            bool
	ServiceTags          []string
	DenyRest, NoFirewall bool

	Probe Probe
	Ports map[int32]*Port

	PrivateLink, PrivateLinkProxy bool
	PrivateLinkGroup              string
}

// Pin says where the address of one family comes from.
type Pin struct {
	Address netip.Addr
	// Name is that of a public IP, and PrefixID the id of a public IP prefix.
	Name, PrefixID string
	// Source is the key or field that gave the Name, or else the Address.
	Source string
}

// Probe is a health check. The Protocol is in lower case.
type Probe struct {
	Protocol, Path  string
	Interval, Count int32
}

// Port has the settings of one Service port.
type Port struct {
	Probe
	// ProbePort is the node port to probe.
	ProbePort       int32
	NoRule, NoProbe bool
}

// Port returns the settings of a port, which may have none.
func (s *Settings) Port(number int32) Port {
	if port := s.Ports[number]; port != nil {
		return *port
	}
	return Port{}
}

// Reading is all that a Service says.
type Reading struct {
	Settings
	setting.Findings
	// Refusals name what is not done, though the rest of the balancer runs.
	Refusals []string
}
