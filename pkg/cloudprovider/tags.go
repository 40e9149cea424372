package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// InstanceTagger is offered by a provider whose instances take tags. The tagging loop
// needs it. Calls for different Nodes run at the same time, and a provider may merge them.
type InstanceTagger interface {
	// TaggedLabel is the key of the Node label that records which tags were set.
	TaggedLabel() string

	// TagInstance sets tags on a Node's instance. It returns the standard
	// InstanceNotFound if the cloud does not know the instance, and the standard
	// NotImplemented for a Node that can have no tags.
	TagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error

	// UntagInstance removes those of the tags that still have these values. An instance
	// that is gone is no error.
	UntagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error
}
