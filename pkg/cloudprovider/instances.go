package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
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
