package provider

import (
	"context"
	"fmt"
	"strings"

	"example.com/nimbus/api"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

const providerIDPrefix = name + "://"

func (p *provider) OwnsProviderID(providerID string) bool {
	return strings.HasPrefix(providerID, providerIDPrefix)
}

// serverID is empty for a Node that has no provider ID of ours.
func serverID(node *v1.Node) string {
	if id, ours := strings.CutPrefix(node.Spec.ProviderID, providerIDPrefix); ours {
		return id
	}
	return ""
}

// findServer returns nil only if the cloud says that the Node has no server, which gets the
// Node deleted. Any doubt is an error.
func (p *provider) findServer(ctx context.Context, node *v1.Node) (*api.Server, error) {
	if id := serverID(node); id != "" {
		return found(p.cloud.Server(ctx, id))
	}
	if node.Spec.ProviderID != "" {
		return nil, fmt.Errorf("the provider ID %q is not of the form %sSERVER-ID", node.Spec.ProviderID, providerIDPrefix)
	}
	switch servers, err := p.cloud.ServersNamed(ctx, node.Name); {
	case err != nil || len(servers) == 0:
		return nil, translate(err)
	case len(servers) > 1:
		return nil, fmt.Errorf("%d servers are named %s: rename the others, or give the kubelet --provider-id", len(servers), node.Name)
	default:
		return &servers[0], nil
	}
}

func (p *provider) needServer(ctx context.Context, node *v1.Node) (*api.Server, error) {
	server, err := p.findServer(ctx, node)
	if err == nil && server == nil {
		err = fmt.Errorf("%w: no server has the provider ID or the name of %s", cloudprovider.InstanceNotFound, node.Name)
	}
	return server, err
}

func (p *provider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	server, err := p.findServer(ctx, node)
	return server != nil, err
}

func (p *provider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	server, err := p.needServer(ctx, node)
	return err == nil && server.Stopped, err
}

func (p *provider) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	server, err := p.needServer(ctx, node)
	if err != nil {
		return nil, err
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    providerIDPrefix + server.ID,
		InstanceType:  server.Type,
		Region:        server.Region,
		Zone:          server.Zone,
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address}, {Type: v1.NodeHostName, Address: server.Name}},
	}, nil
}
