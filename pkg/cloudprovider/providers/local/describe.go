package local

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/phrase"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (p *provider) DescribeCloud(ctx context.Context, _ string) (tropopause.Location, error) {
	cloud, err := p.cloud.GetCloud(ctx)
	if cloudapi.CodeOf(err) == cloudapi.Unauthorized || errors.Is(err, cloudapi.ErrNoToken) {
		return tropopause.Location{}, fmt.Errorf("%w: %w; check tokenFile in the cloud config", tropopause.ErrCredentials, err)
	}
	if err != nil {
		return tropopause.Location{}, translate("asking for the region", err)
	}
	return tropopause.Location{Region: cloud.Region, Facts: []string{"cluster ID " + p.clusterID}}, nil
}

func (p *provider) DescribeLoadBalancer(ctx context.Context, _ string, service *v1.Service) ([]tropopause.Resource, error) {
	balancer, err := p.ownBalancer(ctx, service)
	if balancer == nil {
		return nil, err
	}
	pieces := []tropopause.Resource{{
		Kind: "balancer", ID: balancer.Name,
		Detail: fmt.Sprintf("address %s, %s, open to %s", balancer.Address, phrase.Count(len(balancer.Backends), "backend"), phrase.List(phrase.Each(orEveryone(balancer.SourceRanges)))),
	}}
	for _, listener := range balancer.Listeners {
		pieces = append(pieces, tropopause.Resource{
			Kind: "listener", ID: fmt.Sprintf("%s/%d", listener.Protocol, listener.Port),
			Detail: fmt.Sprintf("to node port %d", listener.BackendPort),
		})
	}
	return pieces, nil
}

func (p *provider) DescribeVolume(ctx context.Context, volumeID string) ([]tropopause.Resource, error) {
	disk, err := p.observeDisk(ctx, cloudapi.Ref{ID: volumeID})
	if disk == nil {
		return nil, err
	}
	attachment := "not attached"
	if disk.AttachedTo != "" {
		attachment = "attached to " + disk.AttachedTo
	}
	return []tropopause.Resource{{Kind: "disk", ID: disk.ID, Detail: fmt.Sprintf("%s, zone %s, %s", phrase.Size(disk.Bytes), disk.Zone, attachment)}}, nil
}
