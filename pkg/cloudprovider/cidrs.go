package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// NodeCIDRMasker is offered by a provider whose cloud can say how large a Node's pod
// ranges should be. The node-ipam loop needs it for --cidr-allocator-type=CloudAllocator.
type NodeCIDRMasker interface {
	// NodeCIDRMasks returns the prefix lengths for a Node that has a provider ID. Zero
	// means no preference. A Node's ranges can never change, so it returns an error
	// whenever the answer is in doubt. Calls for different Nodes run at the same time.
	NodeCIDRMasks(ctx context.Context, node *v1.Node) (ipv4, ipv6 int, err error)
}
