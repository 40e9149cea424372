package instances

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

const (
	pageSize = 1000
	// retention bounds the cache by the instances that were read lately.
	retention = 15 * time.Minute
)

// Directory is how every part of the provider reads instances. It asks by filter, never
// by a list of ids, which one unknown id would fail.
type Directory struct {
	account *account.Account
	byID    coalesce.Merger[lookup, map[string]*Instance]
	byName  coalesce.Merger[[]string, []*Instance]

	mu    sync.Mutex
	cache map[string]sighting
	swept time.Time
}

type lookup struct {
	ids   []string
	since time.Time
}

// sighting is what a read that began at some time showed. One with no instance only
// keeps the results of earlier reads out of the cache.
type sighting struct {
	instance *Instance
	at       time.Time
}

// NewDirectory makes no call.
func NewDirectory(a *account.Account) *Directory {
	d := &Directory{account: a, cache: map[string]sighting{}}
	d.byID.Serve = d.serveIDs
	d.byName.Serve = func(ctx context.Context, names [][]string) ([]*Instance, error) {
		return d.describe(ctx, "private-dns-name", distinct(names...))
	}
	return d
}

// Get returns those of the instances that EC2 knows, terminated ones included. None was
// read longer ago than maxAge; 0 means by a read begun after this call. Lookups that come
// together share calls, and absence is never cached. The instances must not be changed.
func (d *Directory) Get(ctx context.Context, maxAge time.Duration, ids ...string) (map[string]*Instance, error) {
	found := make(map[string]*Instance, len(ids))
	since := time.Now().Add(-maxAge)
	missing := slices.DeleteFunc(d.recall(found, lookup{ids, since}), func(id string) bool { return !providerid.IsInstanceID(id) })
	if len(missing) == 0 {
		return found, nil
	}
	answer, err := d.byID.Ask(ctx, lookup{missing, since})
	if err != nil {
		return nil, err
	}
	for _, id := range missing {
		if instance := answer[id]; instance != nil {
			found[id] = instance
		}
	}
	return found, nil
}

// Forget is for instances that the caller has changed. No read begun before now is reused for them.
func (d *Directory) Forget(ids ...string) { d.remember(time.Now(), ids, nil) }

func (d *Directory) serveIDs(ctx context.Context, lookups []lookup) (map[string]*Instance, error) {
	// The round before may have read what this one was to.
	answer, wanted := map[string]*Instance{}, map[string]bool{}
	for _, l := range lookups {
		for _, id := range d.recall(answer, l) {
			wanted[id] = true
		}
	}
	ids, began := slices.Sorted(maps.Keys(wanted)), time.Now()
	instances, err := d.describe(ctx, "instance-id", ids)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		delete(answer, id)
	}
	for _, instance := range instances {
		answer[instance.ID] = instance
	}
	d.remember(began, slices.DeleteFunc(ids, func(id string) bool { return answer[id] != nil }), nil)
	return answer, nil
}

// named makes a fresh read of the instances with these private DNS names.
func (d *Directory) named(ctx context.Context, names []string) ([]*Instance, error) {
	answer, err := d.byName.Ask(ctx, names)
	return slices.DeleteFunc(slices.Clone(answer), func(i *Instance) bool { return !slices.Contains(names, i.PrivateDNSName) }), err
}

// ofCluster makes a fresh read of the instances that have either tag of the cluster.
// Filters cannot say "or", so one call asks for both keys, and values are compared here.
func (d *Directory) ofCluster(ctx context.Context) ([]*Instance, error) {
	cluster := d.account.Cluster
	instances, err := d.describe(ctx, "tag-key", []string{cluster.TagKey(), account.LegacyClusterTag})
	return slices.DeleteFunc(instances, func(i *Instance) bool { return !cluster.Uses(i.Tags) }), err
}

// describe makes no call for no values, which to EC2 would mean everything.
func (d *Directory) describe(ctx context.Context, filter string, values []string) ([]*Instance, error) {
	began := time.Now()
	var instances []*Instance
	// Pages can overlap while instances come and go.
	seen := map[string]bool{"": true}
	for chunk := range slices.Chunk(values, account.MaxFilterValues) {
		pages := ec2.NewDescribeInstancesPaginator(d.account.EC2, &ec2.DescribeInstancesInput{
			Filters:    []ec2types.Filter{account.Filter(filter, chunk...)},
			MaxResults: new(int32(pageSize)),
		})
		err := account.Each(ctx, pages, func(page *ec2.DescribeInstancesOutput) []ec2types.Reservation { return page.Reservations }, func(r *ec2types.Reservation) {
			for i := range r.Instances {
				if instance := newInstance(&r.Instances[i]); !seen[instance.ID] {
					seen[instance.ID] = true
					instances = append(instances, instance)
				}
			}
		})
		if err != nil {
			return nil, fmt.Errorf("reading instances: %w", err)
		}
	}
	d.remember(began, nil, instances)
	return instances, nil
}

// recall adds what the cache has to found, and returns the other ids.
func (d *Directory) recall(found map[string]*Instance, l lookup) (missing []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range l.ids {
		if s := d.cache[id]; s.instance != nil && s.at.After(l.since) {
			found[id] = s.instance
		} else {
			missing = append(missing, id)
		}
	}
	return missing
}

func (d *Directory) remember(at time.Time, unknown []string, instances []*Instance) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.swept) > time.Minute {
		d.swept = time.Now()
		maps.DeleteFunc(d.cache, func(_ string, s sighting) bool { return time.Since(s.at) > retention })
	}
	for _, id := range unknown {
		if !at.Before(d.cache[id].at) {
			d.cache[id] = sighting{at: at}
		}
	}
	for _, instance := range instances {
		if at.After(d.cache[instance.ID].at) {
			d.cache[instance.ID] = sighting{instance, at}
		}
	}
}
