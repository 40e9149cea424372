package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// memoryProvider offers every capability. It keeps the contract but for its fault, which is
// the name of a method and what that does wrong.
type memoryProvider struct {
	// Methods that the loops never call are left to this, which is nil.
	upstream.Interface

	cloud               *memoryCloud
	cluster, clusterUID string
	fault               string
	older               bool

	// Only faults use these.
	cache   table
	current atomic.Value
	asked   bool
}

// request is one call of a method.
type request struct {
	*memoryProvider
	ctx    context.Context
	method string
}

func (r request) is(wrong string) bool { return r.fault == r.method+" "+wrong }

// serve runs a method, with the faults that any method can have.
func serve[T any](ctx context.Context, p *memoryProvider, method string, do func(request) (T, error)) (none T, _ error) {
	r := request{p, ctx, method}
	switch {
	case r.is("does nothing"):
		return none, nil
	case r.is("panics"):
		panic("out of range")
	case r.is("always asks for a retry"):
		return none, api.NewRetryError("soon", time.Second)
	case r.is("keeps its progress in memory") && !p.asked:
		p.asked = true
		return none, api.NewRetryError("soon", time.Second)
	case r.is("ignores its context"):
		r.ctx = p.cloud.life
	case r.is("checks its context only at first") && ctx.Err() == nil:
		r.ctx = p.cloud.life
	case r.is("writes"), r.is("litters"):
		if _, err := r.scratch(); err != nil {
			return none, err
		}
	case r.is("litters if killed"):
		key, err := r.scratch()
		if err != nil {
			return none, err
		}
		defer func() { _ = r.remove(key) }()
	}
	value, err := do(r)
	switch {
	case err == nil:
	case r.is("swallows errors"):
		return none, nil
	case r.is("never calls failures final"), r.is("doubts at first") && !p.asked:
		p.asked, err = true, errors.New(err.Error())
	case r.is("calls failures final"):
		err = fmt.Errorf("%w: %w", cloudprovider.ErrInvalidRequest, err)
	case r.is("calls failures not found"):
		err = upstream.InstanceNotFound
	case r.is("calls failures progress"):
		err = api.NewRetryError(err.Error(), time.Second)
	case r.is("shows the password"):
		err = fmt.Errorf("signed in with %s: %w", password, err)
	}
	return value, err
}

func act(ctx context.Context, p *memoryProvider, method string, do func(request) error) error {
	_, err := serve(ctx, p, method, func(r request) (struct{}, error) { return struct{}{}, do(r) })
	return err
}

func (r request) scratch() (key string, err error) {
	err = r.write(func(all table) error {
		r.cloud.serial++
		key = fmt.Sprint("scratch/", r.cloud.serial)
		all[key] = record{}
		return nil
	})
	return key, err
}

func (r request) read() (all table, err error) {
	if !r.is("reads a cache") {
		return r.cloud.read(r.ctx)
	}
	if r.cache == nil {
		r.cache, err = r.cloud.read(r.ctx)
	}
	return r.cache, err
}

func (r request) write(change func(table) error) error {
	if !r.is("loses updates") {
		return r.cloud.request(r.ctx, true, change)
	}
	draft, err := r.read()
	if err != nil {
		return err
	} else if err := change(draft); err != nil {
		return err
	}
	return r.cloud.request(r.ctx, true, func(all table) error {
		clear(all)
		maps.Copy(all, draft)
		return nil
	})
}

// set writes a record unless a read has shown it so.
func (r request) set(seen table, key string, wanted record) error {
	old, exists := seen[key]
	if exists && old == wanted {
		return nil
	}
	return r.write(func(all table) error {
		if _, taken := all[key]; taken && !exists && r.is("doubles what it cannot see") {
			key += "-again"
		}
		all[key] = wanted
		return nil
	})
}

func (r request) remove(key string) error {
	if r.is("trusts a read") {
		if seen, err := r.read(); err != nil || seen[key] == (record{}) {
			return err
		}
	}
	return r.write(func(all table) error {
		if _, exists := all[key]; !exists && r.is("fails on what is gone") {
			return errors.New("no such resource")
		}
		delete(all, key)
		if r.is("removes all of the kind") {
			maps.DeleteFunc(all, func(other string, _ record) bool { return other[:3] == key[:3] && other != "disk/boot" })
		}
		return nil
	})
}

func (p *memoryProvider) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {
	_ = act(p.cloud.life, p, "Initialize", func(request) error { return nil })
}

func (p *memoryProvider) ProviderName() string        { return "memory" }
func (p *memoryProvider) HasClusterID() bool          { return p.fault != "HasClusterID is false" }
func (p *memoryProvider) SetClusterUID(uid types.UID) { p.clusterUID = string(uid) }
func (p *memoryProvider) SafeForConcurrentCalls()     {}

func (p *memoryProvider) InstancesV2() (upstream.InstancesV2, bool)   { return p, !p.older }
func (p *memoryProvider) Instances() (upstream.Instances, bool)       { return olderInstances{p: p}, true }
func (p *memoryProvider) Zones() (upstream.Zones, bool)               { return olderInstances{p: p}, true }
func (p *memoryProvider) Routes() (upstream.Routes, bool)             { return p, true }
func (p *memoryProvider) LoadBalancer() (upstream.LoadBalancer, bool) { return p, true }

func (p *memoryProvider) DescribeCloud(ctx context.Context, _ string) (cloudprovider.Location, error) {
	return serve(ctx, p, "DescribeCloud", func(r request) (cloudprovider.Location, error) {
		_, err := r.read()
		if errors.Is(err, errPassword) && !r.is("never blames credentials") || err != nil && r.is("always blames credentials") {
			err = fmt.Errorf("%w: %w", cloudprovider.ErrCredentials, err)
		}
		location := cloudprovider.Location{Region: "north"}
		if r.is("names another region") {
			location.Region = "North"
		} else if r.is("lists the password") {
			location.Facts = []string{"password " + password}
		}
		return location, err
	})
}
