// Package config reads cloud.conf.
package config

import (
	"regexp"

	v1 "k8s.io/api/core/v1"
)

// Settings are a file's values with the defaults filled in. Region, VPC and ClusterID
// are empty if they must be discovered.
type Settings struct {
	Region, VPC, SubnetID, RouteTableID string
	RoleARN, SourceARN                  string
	ClusterID                           string
	// LegacyClusterTag is true if resources also get the tag KubernetesCluster.
	LegacyClusterTag bool

	// NodeIPFamilies is in address order, and never empty.
	NodeIPFamilies []v1.IPFamily
	// TopologyTypes matches the instance types whose Nodes must wait for their topology.
	TopologyTypes *regexp.Regexp

	Balancers Balancers

	// Endpoints are in order of precedence.
	Endpoints []Endpoint
}

// API names a service that the provider calls, as the SDK does.
type API string

// The APIs whose endpoints a file can set.
const (
	EC2      API = "EC2"
	Classic  API = "Elastic Load Balancing"
	Network  API = "Elastic Load Balancing v2"
	STS      API = "STS"
	Metadata API = "ec2imds"
)

// Endpoint replaces the address of one API in one region.
type Endpoint struct {
	API    API
	Region string
	// URL holds no user, password or query.
	URL string
	// SigningName may be empty.
	SigningRegion, SigningName string
}

// Endpoint returns the one that the file sets for an API. The metadata service has no region.
func (s Settings) Endpoint(api API, region string) (Endpoint, bool) {
	for _, e := range s.Endpoints {
		if e.API == api && (e.Region == region || api == Metadata) {
			return e, true
		}
	}
	return Endpoint{}, false
}

// Balancers are the settings that apply to every load balancer.
type Balancers struct {
	// LeaveNodeGroups forbids edits of the Nodes' security groups.
	LeaveNodeGroups bool
	// ClassicGroup, if set, serves all classic balancers in place of a group each.
	ClassicGroup string
	// ManagedNetworkGroups gives new network balancers a security group.
	ManagedNetworkGroups bool
	// SharedProbe has Services with the Cluster policy probe kube-proxy's own port and path.
	SharedProbe     bool
	SharedProbePort int32
	SharedProbePath string
	// SharedNodeRule admits balancers to the Nodes through one group that they share.
	SharedNodeRule bool
}
