package cloud

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// errNoProviderID means that neither the Node nor the provider has an ID for the instance.
var errNoProviderID = errors.New("the provider gave no provider ID: start the kubelet with --provider-id")

// Instances answers questions about the machines behind Nodes.
type Instances struct {
	// Observe, if set, hears of each call that State makes.
	Observe func(operation string, err error)

	cloud *Cloud
	v2    upstream.InstancesV2
	older upstream.Instances
}

// Instances reports false if the provider has neither instance interface.
func (c *Cloud) Instances() (*Instances, bool) {
	if v2, ok := c.provider.InstancesV2(); ok && v2 != nil {
		return &Instances{cloud: c, v2: v2}, true
	}
	older, ok := c.provider.Instances()
	return &Instances{cloud: c, older: older}, ok && older != nil
}

// Metadata describes a Node's instance as it was at some time since the one given.
// Lookups that come together share a list, where the provider has one. The result
// must not be changed.
func (i *Instances) Metadata(ctx context.Context, node *v1.Node, since time.Time) (*upstream.InstanceMetadata, error) {
	if i.CanList() && i.cloud.fleet.worthListing(since) {
		fleet, err := i.List(ctx, since)
		if err != nil {
			return nil, err
		}
		if metadata := fleet.metadata(node); metadata != nil {
			return metadata, nil
		}
	}
	if i.v2 == nil {
		return i.olderMetadata(ctx, node)
	}
	metadata, err := read(ctx, i.cloud, "InstanceMetadata", func(ctx context.Context) (*upstream.InstanceMetadata, error) {
		return i.v2.InstanceMetadata(ctx, node.DeepCopy())
	})
	switch {
	case err != nil:
		return nil, err
	case metadata == nil:
		return nil, manager.Stuck(errors.New("the provider has no metadata for this Node: if it is not in this cloud, exclude it with --node-selector"))
	case metadata.ProviderID == "" && node.Spec.ProviderID == "":
		return nil, errNoProviderID
	}
	return metadata, nil
}

// State makes a fresh lookup of one instance.
func (i *Instances) State(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	node = node.DeepCopy()
	if states, ok := i.cloud.provider.(cloudprovider.InstanceStates); ok {
		state, err := observed(ctx, i, "InstanceState", func(ctx context.Context) (cloudprovider.InstanceState, error) {
			return states.InstanceState(ctx, node)
		})
		switch state {
		case cloudprovider.InstanceRunning, cloudprovider.InstanceStopped, cloudprovider.InstanceTerminated, cloudprovider.InstanceUnknown:
		default:
			if err == nil {
				err = fmt.Errorf("the provider gave the unknown instance state %q", state)
			}
		}
		return state, err
	}
	if i.v2 == nil {
		return i.olderState(ctx, node)
	}
	return i.existsThenShutdown(ctx,
		func(ctx context.Context) (bool, error) { return i.v2.InstanceExists(ctx, node) },
		func(ctx context.Context) (bool, error) { return i.v2.InstanceShutdown(ctx, node) })
}

func (i *Instances) existsThenShutdown(ctx context.Context, exists, shutdown func(context.Context) (bool, error)) (cloudprovider.InstanceState, error) {
	found, err := observed(ctx, i, "InstanceExists", exists)
	if err != nil {
		return "", err
	} else if !found {
		return cloudprovider.InstanceUnknown, nil
	}
	stopped, err := observed(ctx, i, "InstanceShutdown", shutdown)
	switch {
	case errors.Is(err, upstream.NotImplemented):
	case err != nil:
		return "", err
	case stopped:
		return cloudprovider.InstanceStopped, nil
	}
	return cloudprovider.InstanceRunning, nil
}

func observed[T any](ctx context.Context, i *Instances, operation string, call func(context.Context) (T, error)) (T, error) {
	value, err := read(ctx, i.cloud, operation, call)
	if i.Observe != nil {
		i.Observe(operation, err)
	}
	return value, err
}
