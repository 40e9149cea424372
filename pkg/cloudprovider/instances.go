package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

// InstanceState is what a cloud says about the machine behind a Node.
type InstanceState string

const (
	// InstanceRunning covers every state in which the machine may be executing,
	// starting and stopping included.
	InstanceRunning InstanceState = "running"
	// InstanceStopped means that the machine is off and can be started again.
	InstanceStopped InstanceState = "stopped"
	// InstanceTerminated means that the cloud has a record of the machine and
	// says that it is gone for good.
	InstanceTerminated InstanceState = "terminated"
	// InstanceUnknown means that the cloud answered and has no record of the
	// machine. A wrong account or region gives the same answer.
	InstanceUnknown InstanceState = "unknown"
)

// InstanceStates is offered by a provider that can tell a terminated instance
// from one it has never heard of. The Node of a terminated instance is deleted
// at once; that of an unknown one only after further checks.
type InstanceStates interface {
	// InstanceState reads the cloud, never a cache. It returns an error whenever
	// the answer is in doubt.
	InstanceState(ctx context.Context, node *v1.Node) (InstanceState, error)
}

// InstanceLister is offered by a provider that can read all of the cluster's
// instances at once. The loops then pay by the page, not by the Node.
type InstanceLister interface {
	// ListInstances reads the cloud, never a cache. The loops take a listed
	// instance as present, and ask singly about any that is missing. They compare
	// provider IDs as text, so list an instance under each form that a Node has.
	ListInstances(ctx context.Context) ([]Instance, error)
}

// Instance is one entry of a list.
type Instance struct {
	// InstanceMetadata is what InstancesV2 would return for the instance's Node.
	cloudprovider.InstanceMetadata
	// NodeNames are the names by which a Node with no provider ID means this instance.
	NodeNames []string
	// State is running, stopped or terminated.
	State InstanceState
	// Incomplete says that the metadata lacks something that a new Node must have,
	// such as a label that costs another call. InstancesV2 is then asked about that
	// Node. The entry still proves the instance's presence and state.
	Incomplete bool
}

// ProviderIDs is offered by a provider that recognises its own provider IDs. No
// loop touches or asks about a Node with any other. Without it, only the IDs of
// other well-known clouds count as foreign.
type ProviderIDs interface {
	// OwnsProviderID judges the form of a non-empty ID, and makes no call.
	OwnsProviderID(providerID string) bool
}

// NodeFilter is offered by a provider whose users mark Nodes that are not the cloud's. The
// loops treat such a Node as one that --node-selector excludes.
type NodeFilter interface {
	// ManagesNode judges a Node by its metadata and spec, and makes no call.
	ManagesNode(node *v1.Node) bool
}

// FailoverByDefault is offered by a provider whose users expect the Node of a stopped
// instance to get the out-of-service taint. --fail-over-stopped-nodes is then on unless it is
// given. A Ready Node also loses that taint if it has no value, as an earlier manager sets it.
type FailoverByDefault interface {
	// FailsOverByDefault is a marker. It is never called.
	FailsOverByDefault()
}
