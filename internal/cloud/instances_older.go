package cloud

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// olderMetadata puts together from Instances and Zones what InstancesV2 gives in one call.
func (i *Instances) olderMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	id, err := i.olderProviderID(ctx, node)
	// Such a provider knows Nodes by name alone.
	if err != nil && !errors.Is(err, upstream.NotImplemented) {
		return nil, err
	}
	ask := lookup{cloud: i.cloud, id: id, name: types.NodeName(node.Name)}
	metadata := &upstream.InstanceMetadata{ProviderID: id}
	if metadata.NodeAddresses, err = byIDThenName(ctx, ask, "NodeAddresses", i.older.NodeAddressesByProviderID, i.older.NodeAddresses); err != nil {
		return nil, err
	}
	if metadata.InstanceType, err = byIDThenName(ctx, ask, "InstanceType", i.older.InstanceTypeByProviderID, i.older.InstanceType); err != nil {
		return nil, err
	}
	if zones, ok := i.cloud.provider.Zones(); ok && zones != nil {
		zone, err := byIDThenName(ctx, ask, "GetZone", zones.GetZoneByProviderID, zones.GetZoneByNodeName)
		if err != nil {
			return nil, err
		}
		metadata.Zone, metadata.Region = zone.FailureDomain, zone.Region
	}
	return metadata, nil
}

func (i *Instances) olderState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	id, err := i.olderProviderID(ctx, node)
	if errors.Is(err, upstream.InstanceNotFound) {
		return cloudprovider.InstanceUnknown, nil
	} else if err != nil {
		return "", err
	}
	return i.existsThenShutdown(ctx,
		func(ctx context.Context) (bool, error) { return i.older.InstanceExistsByProviderID(ctx, id) },
		func(ctx context.Context) (bool, error) { return i.older.InstanceShutdownByProviderID(ctx, id) })
}

func (i *Instances) olderProviderID(ctx context.Context, node *v1.Node) (string, error) {
	if node.Spec.ProviderID != "" {
		return node.Spec.ProviderID, nil
	}
	id, err := read(ctx, i.cloud, "InstanceID", func(ctx context.Context) (string, error) {
		return i.older.InstanceID(ctx, types.NodeName(node.Name))
	})
	if err != nil {
		return "", err
	} else if id == "" {
		return "", errNoProviderID
	}
	return i.cloud.Name() + "://" + id, nil
}

type lookup struct {
	cloud *Cloud
	id    string
	name  types.NodeName
}

func byIDThenName[T any](ctx context.Context, ask lookup, operation string,
	byID func(context.Context, string) (T, error), byName func(context.Context, types.NodeName) (T, error),
) (T, error) {
	var idErr error
	if ask.id != "" {
		value, err := read(ctx, ask.cloud, operation+"ByProviderID", func(ctx context.Context) (T, error) { return byID(ctx, ask.id) })
		if err == nil || Delayed(err) {
			return value, err
		}
		idErr = err
	}
	value, err := read(ctx, ask.cloud, operation, func(ctx context.Context) (T, error) { return byName(ctx, ask.name) })
	if err != nil && idErr != nil {
		err = fmt.Errorf("by provider ID: %s; by name: %w", idErr.Error(), err)
	}
	return value, err
}
