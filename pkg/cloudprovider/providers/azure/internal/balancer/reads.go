package balancer

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// lazy makes each value on first use.
type lazy[T any] struct{ made sync.Map }

func (l *lazy[T]) of(key string, build func() T) T {
	value, ok := l.made.Load(key)
	if !ok {
		value, _ = l.made.LoadOrStore(key, build())
	}
	return value.(T)
}

// shared lets the Services that are synced together share a read, which begins after they ask.
type shared[T any] struct {
	mergers lazy[*coalesce.Merger[struct{}, T]]
	read    func(context.Context, arm.ID) (T, error)
}

func (s *shared[T]) get(ctx context.Context, id arm.ID) (T, error) {
	return s.mergers.of(id.Key(), func() *coalesce.Merger[struct{}, T] {
		return &coalesce.Merger[struct{}, T]{Serve: func(ctx context.Context, _ []struct{}) (T, error) { return s.read(ctx, id) }}
	}).Ask(ctx, struct{}{})
}

func sharedList[T any](client *arm.Client) *shared[[]*arm.Resource[T]] {
	return &shared[[]*arm.Resource[T]]{read: func(ctx context.Context, id arm.ID) ([]*arm.Resource[T], error) { return arm.List[T](ctx, client, id) }}
}

// zones returns those of the region, which a new address spans.
func (b *Balancers) zones(ctx context.Context) ([]string, error) {
	if b.settings.EdgeZone != "" {
		return nil, nil
	}
	return b.regionZones.Since(ctx, time.Now().Add(-24*time.Hour))
}

func (b *Balancers) readZones(ctx context.Context) ([]string, error) {
	provider, err := arm.Get[struct {
		ResourceTypes []struct {
			ResourceType string
			ZoneMappings []struct {
				Location string
				Zones    []string
			}
		}
	}](ctx, b.client, arm.Subscription(b.settings.Subscription).Compute())
	if err != nil {
		return nil, err
	}
	for _, kind := range provider.Value.ResourceTypes {
		for _, region := range kind.ZoneMappings {
			if strings.EqualFold(kind.ResourceType, "virtualMachines") && strings.EqualFold(strings.ReplaceAll(region.Location, " ", ""), b.settings.Location) {
				return slices.Sorted(slices.Values(region.Zones)), nil
			}
		}
	}
	return nil, nil
}
