package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Describer is offered by a provider that can show people what it sees. The doctor and
// plan commands use it. No call writes, and no answer holds a secret.
type Describer interface {
	// DescribeCloud makes a request that needs the credentials, and says where it went.
	// It wraps ErrCredentials if the cloud does not accept them.
	DescribeCloud(ctx context.Context, clusterName string) (Location, error)
	// DescribeLoadBalancer returns the pieces that the cloud has for a Service, which may
	// have only its namespace, name and UID.
	DescribeLoadBalancer(ctx context.Context, clusterName string, service *v1.Service) ([]Resource, error)
	// DescribeVolume returns a disk, or nothing if the cloud does not know it. A provider
	// without Volumes never gets this call.
	DescribeVolume(ctx context.Context, volumeID string) ([]Resource, error)
}

// Location is the part of a cloud that a provider works in.
type Location struct {
	// Region is as in the label topology.kubernetes.io/region. It may be empty.
	Region string
	// Facts are phrases such as "resource group demo" or "cluster ID prod".
	Facts []string
}

// Resource is one thing in a cloud.
type Resource struct {
	// Kind is the cloud's word for it, such as "security group".
	Kind string
	ID   string
	// Detail is a short phrase about its state. It may be empty.
	Detail string
}
