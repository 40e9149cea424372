// Package annotation reads a Service's load balancer annotations. Each is declared
// once, and the checks and the reference page derive from that.
package annotation

import "github.com/tropopause/tropopause/internal/setting"

const (
	// Prefix begins the key of every annotation of the official provider.
	Prefix = "service.beta.kubernetes.io/aws-load-balancer-"
	// ApplyAll lets an adopted balancer take the settings that the official provider ignored.
	ApplyAll = setting.ApplyAll
)

// Kind is a kind of balancer.
type Kind string

// The kinds, as messages name them.
const (
	Classic Kind = "classic"
	Network Kind = "network"
)

// Settings are the values of the annotations. A zero value means the default.
type Settings struct {
	Kind Kind
	// HandedOff is true if another controller makes the balancer.
	HandedOff bool
	ApplyAll  bool
	Internal  bool

	// Subnets are ids or names, in the order written.
	Subnets, ElasticIPs, PrivateIPs []string
	Groups, ExtraGroups             []string
	Tags, NodeLabels                map[string]string

	Certificate, TLSPolicy string
	// TLSPorts are numbers or names. Empty means all.
	TLSPorts        []string
	BackendProtocol string
	ProxyProtocol   bool

	AccessLog, CrossZone, Draining         bool
	LogBucket, LogPrefix                   string
	LogInterval, DrainTimeout, IdleTimeout int32
	TargetGroupAttributes                  map[string]string

	Probe Probe
}

// Probe is a health check.
type Probe struct {
	// Port is a number or TrafficPort.
	Protocol, Port, Path                  string
	Interval, Timeout, Healthy, Unhealthy int32
}

// TrafficPort is the probe port that stands for the node port.
const TrafficPort = "traffic-port"

// The attributes of a target group that can be set.
const (
	PreserveClientIP = "preserve_client_ip.enabled"
	ProxyProtocolV2  = "proxy_protocol_v2.enabled"
)

// Reading is all that a Service's annotations say.
type Reading struct {
	Settings
	// Official is what the official provider makes of the same text, where that differs:
	// in Tags, TLSPorts and BackendProtocol.
	Official Settings

	setting.Findings
}
