package ebs

import (
	"context"
	"errors"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

var errAbandoned = errors.New("the shared read of disks was abandoned")

// finder looks disks up by one filter, with one call in flight. Lookups that come
// meanwhile share the next, so each is answered by a read that began after it did.
type finder struct {
	filter   string
	valueOf  func(*disk) string
	describe func(context.Context, ...ec2types.Filter) ([]*disk, error)
	turn     chan struct{}

	mu sync.Mutex
	// open is the batch that can still be joined.
	open *batch
}

type batch struct {
	values []string
	done   chan struct{}
	disks  []*disk
	err    error
}

func newFinder(filter string, valueOf func(*disk) string, describe func(context.Context, ...ec2types.Filter) ([]*disk, error)) *finder {
	return &finder{filter: filter, valueOf: valueOf, describe: describe, turn: make(chan struct{}, 1)}
}

// find returns the disks that have exactly this value. They must not be changed.
func (f *finder) find(ctx context.Context, value string) ([]*disk, error) {
	b, first := f.join(value)
	if first {
		f.run(ctx, b)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-b.done:
		return slices.DeleteFunc(slices.Clone(b.disks), func(v *disk) bool { return f.valueOf(v) != value }), b.err
	}
}

func (f *finder) join(value string) (b *batch, first bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if first = f.open == nil || len(f.open.values) == account.MaxFilterValues; first {
		f.open = &batch{done: make(chan struct{}), err: errAbandoned}
	}
	if !slices.Contains(f.open.values, value) {
		f.open.values = append(f.open.values, value)
	}
	return f.open, first
}

func (f *finder) run(ctx context.Context, b *batch) {
	defer close(b.done)
	select {
	case <-ctx.Done():
		f.seal(b)
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
		f.seal(b)
		b.disks, b.err = f.describe(ctx, account.Filter(f.filter, b.values...))
	}
}

func (f *finder) seal(b *batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == b {
		f.open = nil
	}
}
