package config

import (
	"slices"
	"strings"
)

// The sections of a file.
const (
	globalSection   = "Global"
	overrideSection = "ServiceOverride"
	// ownSection holds our own keys. The official manager ignores it, so a file can go back.
	ownSection = "Tropopause"
)

// Kind is the syntax of a value.
type Kind string

// The kinds of value.
const (
	Text    Kind = "text"
	Bool    Kind = "bool"
	Integer Kind = "integer"
	// List is written by repeating the key.
	List Kind = "list"
)

// Key declares one setting. Parsing, the report and the reference all derive from it.
type Key struct {
	Name    string
	Kind    Kind
	Default string
	Meaning string

	// apply checks a value of the right kind, or the default, and stores it. Keys are
	// applied in the order of their table. It leaves the effective value in v.
	apply func(r *reader, v *value)
}

// Section declares a section's keys.
type Section struct {
	Name string
	// Repeated is true if a file can have many, each with a name of its own.
	Repeated bool
	Meaning  string
	Keys     []Key
}

// Sections returns everything that a file can set.
func Sections() []Section { return slices.Clone(sections) }

var sections = []Section{
	{Name: globalSection, Meaning: "The keys of the official manager.", Keys: globalKeys},
	{Name: overrideSection, Repeated: true, Meaning: "Another endpoint for one API. Give each section a name of its own.", Keys: overrideKeys},
	{Name: ownSection, Meaning: "Keys that only Tropopause has. The official manager ignores the section.", Keys: ownKeys},
}

// obsoleteKey is in many old files, and has had no effect for years.
const obsoleteKey = "DisableStrictZoneCheck"

var globalKeys = []Key{
	{"Zone", Text, "", "A zone, used only for its region. It wins over `Region`.", (*reader).zone},
	{"Region", Text, "", "The region. Without it and `Zone`, instance metadata is asked.", (*reader).region},
	{"KubernetesClusterTag", Text, "", "The cluster ID in its older form. New resources also get the tag `KubernetesCluster`.", (*reader).legacyClusterID},
	{"KubernetesClusterID", Text, "", "The ID in the tag `kubernetes.io/cluster/<id>`. Without it, the tags of the manager's instance are read.", (*reader).clusterID},
	{"RoleARN", Text, "", "A role to assume for every call, with the credentials that the SDK finds.", (*reader).roleARN},
	{"SourceARN", Text, "", "Sent as `x-amz-source-arn` when `RoleARN` is assumed.", (*reader).sourceARN},
	{"SubnetID", Text, "", "The subnet for a balancer when discovery finds none.", (*reader).subnet},
	{"VPC", Text, "", "The cluster's VPC. Without it, that of the manager's instance is used.", (*reader).vpc},
	{"RouteTableID", Text, "", "The one table for pod routes. It needs no tag.", func(r *reader, v *value) {
		r.settings.RouteTableID = r.resourceID(v, "rtb-")
	}},
	{"NodeIPFamilies", List, "ipv4", "`ipv4` or `ipv6`, one to a line, in the order of a Node's addresses.", (*reader).families},
	{
		"SupportedTopologyInstanceTypePattern", Text, `^(hpc|trn|p)[0-9]+[a-z]*(-[a-z0-9]+)?\.[0-9a-z]*$`,
		"A regular expression for the instance types whose Nodes wait for their topology labels.", (*reader).topologyTypes,
	},
	{"DisableSecurityGroupIngress", Bool, "false", "Never edit the Nodes' security groups.", func(r *reader, v *value) {
		r.settings.Balancers.LeaveNodeGroups = v.isTrue()
	}},
	{"ElbSecurityGroup", Text, "", "One security group for all classic balancers. It is never edited or deleted.", func(r *reader, v *value) {
		r.settings.Balancers.ClassicGroup = r.resourceID(v, "sg-")
	}},
	{"NLBSecurityGroupMode", Text, "", "`Managed` gives each new network balancer a security group.", func(r *reader, v *value) {
		r.settings.Balancers.ManagedNetworkGroups = r.oneOf(v, "Managed") == "Managed"
	}},
	{
		"ClusterServiceLoadBalancerHealthProbeMode", Text, "ServiceNodePort",
		"What balancers probe under the traffic policy `Cluster`: `ServiceNodePort`, or `Shared` for kube-proxy's own port.",
		func(r *reader, v *value) {
			r.settings.Balancers.SharedProbe = r.oneOf(v, "ServiceNodePort", "Shared") == "Shared"
		},
	},
	{"ClusterServiceSharedLoadBalancerHealthProbePort", Integer, "10256", "The port of the `Shared` probe. 0 means the default.", (*reader).probePort},
	{"ClusterServiceSharedLoadBalancerHealthProbePath", Text, "/healthz", "The path of the `Shared` probe.", (*reader).probePath},
}

// The keys of an override are judged together, by reader.override.
var overrideKeys = []Key{
	{Name: "Service", Kind: Text, Meaning: "Required. `EC2`, `Elastic Load Balancing`, `Elastic Load Balancing v2`, `STS` or `ec2imds`, in any letter case. " +
		"`elasticloadbalancing` sets both balancer APIs, unless one has a section of its own."},
	{Name: "Region", Kind: Text, Meaning: "Required. The section applies only in this region, except for `ec2imds`."},
	{Name: "URL", Kind: Text, Meaning: "Required. The endpoint, starting with `https://` or `http://`."},
	{Name: "SigningRegion", Kind: Text, Meaning: "Required. The region in the request's signature."},
	{Name: "SigningName", Kind: Text, Meaning: "The service in the request's signature, if not the usual one."},
	{Name: "SigningMethod", Kind: Text, Meaning: "Accepted, and has no effect."},
}

var ownKeys = []Key{
	{
		"SharedNodeRule", Bool, "true",
		"Admit balancers to the Nodes through one security group that they share, so that the Nodes' rules do not grow with every Service.",
		func(r *reader, v *value) { r.settings.Balancers.SharedNodeRule = v.isTrue() },
	},
}

func findSection(name string) (Section, bool) {
	for _, s := range sections {
		if strings.EqualFold(s.Name, name) {
			return s, true
		}
	}
	return Section{}, false
}

func (s Section) find(name string) (Key, bool) {
	for _, k := range s.Keys {
		if strings.EqualFold(k.Name, name) {
			return k, true
		}
	}
	return Key{}, false
}

// knownPrefix starts a message about a line with its key, if that is one of ours. Other
// text on a broken line may be part of a secret.
func knownPrefix(name string) string {
	for _, s := range sections {
		if k, ok := s.find(name); ok {
			return k.Name + ": "
		}
	}
	return ""
}
