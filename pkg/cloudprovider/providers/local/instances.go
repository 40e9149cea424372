package local

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func providerID(instance *cloudapi.Instance) string {
	return Name + "://" + instance.Zone + "/" + instance.ID
}

func (p *provider) OwnsProviderID(providerID string) bool {
	return strings.HasPrefix(providerID, Name+"://")
}

// parseProviderID returns the instance's ID. Another cloud's provider ID is an
// error: that we do not know the instance says nothing about whether it exists.
func parseProviderID(providerID string) (string, error) {
	rest, ours := strings.CutPrefix(providerID, Name+"://")
	_, id, _ := strings.Cut(rest, "/")
	if !ours || id == "" || strings.Contains(id, "/") {
		return "", invalid("provider ID %q is not the local cloud's, which has the form local://ZONE/INSTANCE-ID", providerID)
	}
	return id, nil
}

// instanceOf returns nil if the cloud has no record of the Node's instance.
func (p *provider) instanceOf(ctx context.Context, node *v1.Node) (*cloudapi.Instance, error) {
	if node.Spec.ProviderID == "" {
		return p.findInstance(ctx, cloudapi.Ref{Name: node.Name})
	}
	id, err := parseProviderID(node.Spec.ProviderID)
	if err != nil {
		return nil, err
	}
	return p.findInstance(ctx, cloudapi.Ref{ID: id})
}

func (p *provider) findInstance(ctx context.Context, ref cloudapi.Ref) (*cloudapi.Instance, error) {
	instance, err := found(p.cloud.GetInstance(ctx, ref))
	if instance == nil {
		return nil, translate("reading instance "+ref.ID+ref.Name, err)
	}
	if err := p.checkCluster("instance "+instance.Name, instance.Tags); err != nil {
		return nil, err
	}
	return instance, nil
}

func (p *provider) InstanceState(ctx context.Context, node *v1.Node) (tropopause.InstanceState, error) {
	instance, err := p.instanceOf(ctx, node)
	switch {
	case err != nil:
		return "", err
	case instance == nil:
		return tropopause.InstanceUnknown, nil
	}
	return stateOf(instance)
}

func stateOf(instance *cloudapi.Instance) (tropopause.InstanceState, error) {
	switch instance.State {
	case cloudapi.Running:
		return tropopause.InstanceRunning, nil
	case cloudapi.Stopped:
		return tropopause.InstanceStopped, nil
	case cloudapi.Terminated:
		return tropopause.InstanceTerminated, nil
	}
	return "", fmt.Errorf("instance %s has the unknown state %q", instance.ID, instance.State)
}

// ListInstances passes over what it cannot vouch for. The loops ask about those singly.
func (p *provider) ListInstances(ctx context.Context) ([]tropopause.Instance, error) {
	all, err := p.cloud.ListInstances(ctx)
	if err != nil {
		return nil, translate("listing instances", err)
	}
	listed := make([]tropopause.Instance, 0, len(all))
	for _, instance := range all {
		if state, err := stateOf(&instance); err == nil && p.checkCluster(instance.Name, instance.Tags) == nil {
			listed = append(listed, tropopause.Instance{InstanceMetadata: metadataOf(&instance), NodeNames: []string{instance.Name}, State: state})
		}
	}
	return listed, nil
}

func (p *provider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := p.InstanceState(ctx, node)
	return state == tropopause.InstanceRunning || state == tropopause.InstanceStopped, err
}

func (p *provider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := p.InstanceState(ctx, node)
	if state == tropopause.InstanceUnknown {
		return false, errNoInstance(node)
	}
	return state == tropopause.InstanceStopped, err
}

func (p *provider) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	instance, err := p.instanceOf(ctx, node)
	if err != nil {
		return nil, err
	}
	if instance == nil || instance.State == cloudapi.Terminated {
		return nil, errNoInstance(node)
	}
	return new(metadataOf(instance)), nil
}

func metadataOf(instance *cloudapi.Instance) cloudprovider.InstanceMetadata {
	var addresses []v1.NodeAddress
	for _, address := range instance.Addresses {
		addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: address.String()})
	}
	return cloudprovider.InstanceMetadata{
		ProviderID:    providerID(instance),
		InstanceType:  instance.Type,
		NodeAddresses: append(addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: instance.Name}),
		Zone:          instance.Zone,
		Region:        instance.Region,
	}
}

func errNoInstance(node *v1.Node) error {
	if node.Spec.ProviderID != "" {
		return fmt.Errorf("%w: nothing running or stopped has the provider ID %s", cloudprovider.InstanceNotFound, node.Spec.ProviderID)
	}
	return errNoInstanceNamed(node.Name)
}

func errNoInstanceNamed(name string) error {
	return fmt.Errorf("%w: nothing running or stopped is named %s; unless it was terminated, give the Node its instance's name", cloudprovider.InstanceNotFound, name)
}
