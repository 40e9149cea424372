package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

const (
	// viewAge is how old a view may be that shows a range to be free.
	viewAge   = 30 * time.Second
	retryWait = 2 * time.Second
	// idWait can be long, since a Node that gets its provider ID is synced at once.
	idWait = time.Minute

	codeRouteExists = "RouteAlreadyExists"
	// codeSeveralInterfaces answers a call that names an instance, and so no one interface.
	codeSeveralInterfaces = "InvalidInstanceID"
)

// CreateRoute turns off the source/destination check of the Node's instance, and adds the
// route to each table that lacks it.
func (t *Tables) CreateRoute(ctx context.Context, _, _ string, route *upstream.Route) error {
	destination, err := destinationOf(route)
	if err != nil {
		return err
	}
	id, err := t.instanceOf(string(route.TargetNode))
	if err != nil {
		return err
	}
	// Creating destroys nothing, so a range that was free needs no new read. Any other does.
	v, cached := t.views.Cached(time.Now().Add(-viewAge))
	cached = cached && len(v.entries[destination]) == 0
	if !cached {
		if v, err = t.views.Since(ctx, time.Now()); err != nil {
			return err
		}
	}
	err = t.create(ctx, v, destination, id)
	if account.Is(err, codeRouteExists, codeSeveralInterfaces, codeNoTable) {
		t.directory.Forget(id)
		if v, err = t.views.Since(ctx, time.Now()); err != nil {
			return err
		}
		err = t.create(ctx, v, destination, id)
	}
	if account.Is(err, codeRouteExists) {
		return api.NewRetryError("EC2 has a route for the range, but does not show it yet", retryWait)
	}
	return err
}

func (t *Tables) instanceOf(name string) (string, error) {
	if !t.synced() {
		return "", errNoNodes
	}
	node, err := t.nodes.Get(name)
	if err != nil {
		return "", err
	}
	id, onEC2 := providerid.Instance(node.Spec.ProviderID)
	switch {
	case node.Spec.ProviderID == "":
		return "", api.NewRetryError("Node "+name+" has no provider ID yet", idWait)
	case !onEC2:
		return "", account.Invalid("the provider ID %q of Node %s is not an EC2 instance's, so no route can lead to it", node.Spec.ProviderID, name)
	}
	return id, nil
}

func (t *Tables) create(ctx context.Context, v *view, destination netip.Prefix, id string) error {
	p, err := v.decide(destination, id)
	if err != nil {
		return err
	}
	instance, err := t.runningInstance(ctx, id)
	if err != nil {
		return err
	}
	if dropsPodTraffic(instance) {
		defer t.directory.Forget(id)
		if err := t.turnOffCheck(ctx, instance); err != nil {
			return fmt.Errorf("turning off the source/destination check of %s: %w", id, err)
		}
	}
	if err := t.remove(ctx, destination, p.blackholes); err != nil {
		return err
	}
	// Stopping at the first failure keeps two Nodes from each taking the last room in a
	// different table, which would serve neither.
	for _, table := range p.tables {
		if err := t.add(ctx, table, destination, instance); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tables) runningInstance(ctx context.Context, id string) (*instances.Instance, error) {
	found, err := t.directory.Get(ctx, instanceAge, id)
	if err == nil && found[id] != nil && !running(found[id]) {
		found, err = t.directory.Get(ctx, 0, id)
	}
	switch instance := found[id]; {
	case err != nil:
		return nil, err
	case instance == nil:
		return nil, fmt.Errorf("EC2 shows no instance %s in %s", id, t.account.Region)
	case !running(instance):
		return nil, fmt.Errorf("instance %s is %s, and a route can be made only to a running one", id, instance.State)
	default:
		return instance, nil
	}
}

func (t *Tables) turnOffCheck(ctx context.Context, instance *instances.Instance) error {
	off := &ec2types.AttributeBooleanValue{Value: new(false)}
	var byInterface error
	if len(instance.Interfaces) > 1 {
		byInterface = t.account.Optional(ctx, "ec2:ModifyNetworkInterfaceAttribute", func(ctx context.Context) error {
			_, err := t.account.EC2.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
				NetworkInterfaceId: &instance.Interfaces[0].ID, SourceDestCheck: off,
			})
			return err
		})
		if !account.Off(byInterface) {
			return byInterface
		}
	}
	_, err := t.account.EC2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &instance.ID, SourceDestCheck: off})
	if byInterface != nil && account.Is(err, codeSeveralInterfaces) {
		return fmt.Errorf("it has several interfaces, and %w: allow that action, or turn off the check on %s yourself", byInterface, instance.Interfaces[0].ID)
	}
	return err
}

func (t *Tables) add(ctx context.Context, table string, destination netip.Prefix, instance *instances.Instance) error {
	input := &ec2.CreateRouteInput{RouteTableId: &table, InstanceId: &instance.ID}
	if len(instance.Interfaces) > 1 {
		input.InstanceId, input.NetworkInterfaceId = nil, &instance.Interfaces[0].ID
	}
	input.DestinationCidrBlock, input.DestinationIpv6CidrBlock = byFamily(destination, destination.String())
	switch _, err := t.account.EC2.CreateRoute(ctx, input); {
	case errors.Is(err, cloudprovider.ErrExhausted):
		return fmt.Errorf("route table %s is full, so raise the VPC quota of routes per route table or remove routes: %w", table, err)
	case err != nil:
		return fmt.Errorf("route table %s: %w", table, err)
	}
	return nil
}
