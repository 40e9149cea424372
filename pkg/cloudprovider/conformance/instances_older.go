package conformance

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
)

// usesOlderInstances is false beside InstancesV2, which the loops prefer.
func usesOlderInstances(p upstream.Interface) bool {
	instances, ok := p.Instances()
	return ok && instances != nil && !hasInstancesV2(p)
}

func olderInstancesChecks() capability {
	return capability{"Instances", usesOlderInstances, olderLookups().checks()}
}

func (s *scene) olderInstances() upstream.Instances {
	instances, _ := s.provider.Instances()
	return instances
}

// olderLookups put calls together as the loops do.
func olderLookups() lookups {
	return lookups{
		exists: func(s *scene, node *v1.Node) call {
			return read("InstanceExistsByProviderID", func(ctx context.Context) (any, error) {
				id, err := s.olderProviderID(ctx, node)
				if errors.Is(err, upstream.InstanceNotFound) {
					return false, nil
				} else if err != nil {
					return false, err
				}
				return s.olderInstances().InstanceExistsByProviderID(ctx, id)
			})
		},
		shutdown: func(s *scene, node *v1.Node) call {
			return read("InstanceShutdownByProviderID", func(ctx context.Context) (any, error) {
				id, err := s.olderProviderID(ctx, node)
				if err != nil {
					return false, err
				}
				return unlessUnimplemented(s.olderInstances().InstanceShutdownByProviderID(ctx, id))
			})
		},
		metadata: func(s *scene, node *v1.Node) call {
			return read("InstanceID, NodeAddresses, InstanceType or GetZone", func(ctx context.Context) (any, error) { return s.olderMetadata(ctx, node) })
		},
	}
}

func (s *scene) olderProviderID(ctx context.Context, node *v1.Node) (string, error) {
	if node.Spec.ProviderID != "" {
		return node.Spec.ProviderID, nil
	}
	return upstream.GetInstanceProviderID(ctx, s.provider, types.NodeName(node.Name))
}

func (s *scene) olderMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	id, err := s.olderProviderID(ctx, node)
	if err != nil {
		return nil, err
	}
	instances, metadata := s.olderInstances(), &upstream.InstanceMetadata{ProviderID: id}
	if metadata.NodeAddresses, err = byIDThenName(ctx, id, node, instances.NodeAddressesByProviderID, instances.NodeAddresses); err != nil {
		return nil, err
	}
	if metadata.InstanceType, err = byIDThenName(ctx, id, node, instances.InstanceTypeByProviderID, instances.InstanceType); err != nil {
		return nil, err
	}
	if zones, ok := s.provider.Zones(); ok && zones != nil {
		zone, err := byIDThenName(ctx, id, node, zones.GetZoneByProviderID, zones.GetZoneByNodeName)
		if err != nil {
			return nil, err
		}
		metadata.Zone, metadata.Region = zone.FailureDomain, zone.Region
	}
	return metadata, nil
}

func byIDThenName[T any](ctx context.Context, id string, node *v1.Node,
	byID func(context.Context, string) (T, error), byName func(context.Context, types.NodeName) (T, error),
) (T, error) {
	value, idErr := byID(ctx, id)
	if _, delayed := delayOf(idErr); idErr == nil || delayed {
		return value, idErr
	}
	value, err := byName(ctx, types.NodeName(node.Name))
	// A provider may offer only one of the two.
	if errors.Is(err, upstream.NotImplemented) {
		return value, idErr
	}
	return value, err
}
