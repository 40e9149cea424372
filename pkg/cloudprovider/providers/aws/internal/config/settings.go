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
