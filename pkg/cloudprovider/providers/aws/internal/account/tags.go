package account

import (
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// The tags that name a cluster.
const (
	ClusterTagPrefix = "kubernetes.io/cluster/"
	LegacyClusterTag = "KubernetesCluster"
	// ClusterUIDTag tells apart two clusters with one ID.
	ClusterUIDTag = "tropopause.dev/cluster-uid"
)

// Tags are a resource's.
type Tags map[string]string

// TagsOf converts from EC2's form.
func TagsOf(list []ec2types.Tag) Tags {
	tags := make(Tags, len(list))
	for _, tag := range list {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// Keys are sorted, so that requests are repeatable.
func (t Tags) Keys() []string { return slices.Sorted(maps.Keys(t)) }

// EC2 converts to EC2's form.
func (t Tags) EC2() []ec2types.Tag {
	var list []ec2types.Tag
	for _, key := range t.Keys() {
		list = append(list, ec2types.Tag{Key: new(key), Value: new(t[key])})
	}
	return list
}

// Cluster is the identity by which the cluster's resources are tagged.
type Cluster struct {
	ID string
	// Legacy is true if new resources also get LegacyClusterTag.
	Legacy bool
	// UID is that of kube-system. It is set before any loop runs, or never.
	UID string
}

// TagKey is the key of the cluster's tag.
func (c Cluster) TagKey() string { return ClusterTagPrefix + c.ID }

// Uses reports whether a resource is tagged for the cluster. That never proves ownership.
func (c Cluster) Uses(tags Tags) bool {
	_, tagged := tags[c.TagKey()]
	return tagged || tags[LegacyClusterTag] == c.ID
}

// NewTags returns those that every resource gets from the call that creates it.
func (c Cluster) NewTags() Tags {
	tags := Tags{c.TagKey(): "owned"}
	if c.Legacy {
		tags[LegacyClusterTag] = c.ID
	}
	if c.UID != "" {
		tags[ClusterUIDTag] = c.UID
	}
	return tags
}

// Made reports whether a resource carries this very cluster's UID.
func (c Cluster) Made(tags Tags) bool {
	return c.UID != "" && tags[ClusterUIDTag] == c.UID && c.Uses(tags)
}
