package machines

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// retention bounds the cache by what was asked for lately.
const retention = 15 * time.Minute

// readers shares the reads of each collection of one kind.
type readers[T any] struct {
	fetch func(context.Context, arm.ID) (T, error)

	mu   sync.Mutex
	byID map[string]*reader[T]
}

type reader[T any] struct {
	*coalesce.Reader[T]
	used time.Time
}

func newReaders[T any](fetch func(context.Context, arm.ID) (T, error)) *readers[T] {
	return &readers[T]{fetch: fetch, byID: map[string]*reader[T]{}}
}

func (rs *readers[T]) of(id arm.ID) *coalesce.Reader[T] {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.byID[id.Key()]
	if r == nil {
		maps.DeleteFunc(rs.byID, func(_ string, r *reader[T]) bool { return time.Since(r.used) > retention })
		r = &reader[T]{Reader: coalesce.NewReader(func(ctx context.Context) (T, error) { return rs.fetch(ctx, id) })}
		rs.byID[id.Key()] = r
	}
	r.used = time.Now()
	return r.Reader
}
