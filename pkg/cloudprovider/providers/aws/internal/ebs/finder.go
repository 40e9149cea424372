package ebs

import (
	"context"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// finder looks disks up by one filter. Lookups that come together share their calls, and each
// is answered by a read that began after it did.
type finder struct {
	valueOf func(*disk) string
	reads   coalesce.Merger[string, []*disk]
}

func newFinder(filter string, valueOf func(*disk) string, describe func(context.Context, ...ec2types.Filter) ([]*disk, error)) *finder {
	f := &finder{valueOf: valueOf}
	f.reads.Serve = func(ctx context.Context, values []string) (all []*disk, _ error) {
		for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(values))), account.MaxFilterValues) {
			disks, err := describe(ctx, account.Filter(filter, chunk...))
			if err != nil {
				return nil, err
			}
			all = append(all, disks...)
		}
		return all, nil
	}
	return f
}

// find returns the disks that have exactly this value. They must not be changed.
func (f *finder) find(ctx context.Context, value string) ([]*disk, error) {
	all, err := f.reads.Ask(ctx, value)
	return slices.DeleteFunc(slices.Clone(all), func(v *disk) bool { return f.valueOf(v) != value }), err
}
