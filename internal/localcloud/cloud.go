// Package localcloud is a small cloud that runs on one Linux machine: instances,
// balancers that forward real traffic, a route table and disks. It keeps its
// state in one folder, serves cloudapi on a socket there, and knows nothing of
// Kubernetes.
package localcloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/proxy"
)

// Options are fixed when a cloud is created.
type Options struct {
	// Region defaults to "local".
	Region string
	// Real makes routes carry packets and disks appear as devices, for real nodes.
	// Such a cloud needs root, and runs only where there is a Bridge.
	Real bool
}

// identity is what a cloud knows about itself.
type identity struct {
	Region string       `json:"region"`
	Block  netip.Prefix `json:"block"`
	Real   bool         `json:"real,omitempty"`
}

// Cloud is a running cloud. Calls of its methods meet no faults and are not counted.
type Cloud struct {
	dir string
	identity
	store   *store
	faults  *faults
	checker *proxy.Checker
	// closers are closed last to first.
	closers   []io.Closer
	closeOnce sync.Once
	closeErr  error

	// mu guards all that follows. Stored values are replaced, never changed in
	// place, so a copy may be read after mu is released.
	mu        sync.Mutex
	closed    bool
	network   network
	devices   devices
	addresses *addressPool
	instances *table[cloudapi.Instance]
	balancers *table[cloudapi.Balancer]
	routes    *table[cloudapi.Route]
	disks     *table[cloudapi.Disk]
	// liveByName and diskByName map names to IDs.
	liveByName, diskByName map[string]string
	proxies                map[string]*proxy.Proxy
	// stateChanged has a channel for each instance that someone waits on.
	stateChanged map[string]chan struct{}
}

// Create makes a new cloud in dir, which must be missing or empty, and opens it.
// The folder appears whole or not at all, so one that has files is for Open.
func Create(ctx context.Context, dir string, options Options) (*Cloud, error) {
	return start(ctx, dir, func(c *Cloud) error {
		c.Region, c.Real = cmp.Or(options.Region, "local"), options.Real
		if err := checkLabel("region", c.Region); err != nil {
			return err
		}
		claimAddresses := claimAnyBlock
		if c.Real {
			claimAddresses = claimRealBlock
		}
		block, claim, err := claimAddresses()
		if err != nil {
			return err
		}
		c.Block, c.closers = block, append(c.closers, claim)
		lock, err := createFolder(c.dir, c.identity)
		if err != nil {
			return err
		}
		c.closers = append(c.closers, lock)
		return c.load()
	})
}

// Open starts the cloud that Create made in dir. Missing or damaged state is an
// error. The cloud runs until Close; ctx only supplies its logger.
func Open(ctx context.Context, dir string) (*Cloud, error) {
	return start(ctx, dir, func(c *Cloud) error {
		lock, err := lockFolder(c.dir)
		if err != nil {
			return err
		}
		c.closers = append(c.closers, lock)
		if err := c.load(); err != nil {
			return err
		}
		claim, err := claimBlock(c.Block)
		if err != nil {
			return fmt.Errorf("another local cloud is using this one's addresses, %s; stop it first: %w", c.Block, err)
		}
		c.closers = slices.Insert(c.closers, 0, claim)
		return nil
	})
}

func start(ctx context.Context, dir string, prepare func(*Cloud) error) (*Cloud, error) {
	if err := checkPlatform(); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c := &Cloud{
		dir:          dir,
		faults:       newFaults(),
		network:      loopbackNetwork{},
		devices:      noDevices{},
		liveByName:   map[string]string{},
		diskByName:   map[string]string{},
		proxies:      map[string]*proxy.Proxy{},
		stateChanged: map[string]chan struct{}{},
	}
	c.checker = proxy.NewChecker(c.locate)
	if err = prepare(c); err == nil {
		err = c.connectFabric(ctx)
	}
	if err == nil {
		c.resumeBalancers(ctx)
		err = c.serve(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// load reads the state into memory and builds the indexes.
func (c *Cloud) load() error {
	store, saved, err := openStore(filepath.Join(c.dir, stateFile))
	if err != nil {
		return err
	}
	c.store, c.closers = store, append(c.closers, store)
	c.identity = saved.identity
	c.instances = newTable(store, instanceKind, saved.instances)
	c.balancers = newTable(store, balancerKind, saved.balancers)
	c.routes = newTable(store, routeKind, saved.routes)
	c.disks = newTable(store, diskKind, saved.disks)

	c.addresses = newAddressPool(c.Block)
	if c.Real {
		c.addresses.reserve(bridgeAddress)
	}
	for _, instance := range saved.instances {
		if instance.State != cloudapi.Terminated {
			c.liveByName[instance.Name] = instance.ID
			c.addresses.reserve(instance.Addresses...)
		}
	}
	for _, balancer := range saved.balancers {
		c.addresses.reserve(balancer.Address)
	}
	for _, disk := range saved.disks {
		c.diskByName[disk.Name] = disk.ID
	}
	return nil
}

// Close stops the cloud and its balancers, and keeps its state. It can be repeated.
func (c *Cloud) Close() error {
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.closed = true
		for id := range c.stateChanged {
			c.announce(id)
		}
		for _, p := range c.proxies {
			p.Close()
		}
		c.mu.Unlock()
		c.checker.Close()
		for _, closer := range slices.Backward(c.closers) {
			c.closeErr = errors.Join(c.closeErr, closer.Close())
		}
	})
	return c.closeErr
}

// transact runs fn alone, and returns once all that it saw or did is on disk.
// Callers that wait for the disk together share one commit.
func transact[T any](c *Cloud, fn func() (T, error)) (T, error) {
	var none T
	result, err := func() (T, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.closed {
			return none, errClosed()
		}
		defer c.store.seal()
		return fn()
	}()
	if err := c.store.flush(); err != nil {
		return none, cloudapi.Errorf(cloudapi.Internal, "%v", err)
	}
	return result, err
}

func errClosed() error {
	return cloudapi.Errorf(cloudapi.Internal, "the local cloud has stopped")
}

// Client returns an administrator's client. Its calls meet no faults and are not
// counted.
func (c *Cloud) Client() *cloudapi.Client {
	return cloudapi.NewClient(endpoint(c.dir, adminTokenFile))
}

// ProviderEndpoint is how a provider reaches the cloud.
func (c *Cloud) ProviderEndpoint() cloudapi.Endpoint {
	return endpoint(c.dir, providerTokenFile)
}

// WriteProviderConfig writes the --cloud-config file of a local provider that
// uses this cloud. The file holds no secret.
func (c *Cloud) WriteProviderConfig(path, clusterID string) error {
	at := c.ProviderEndpoint()
	config := fmt.Sprintf("socket: %q\ntokenFile: %q\nclusterID: %q\n", at.Socket, at.TokenFile, clusterID)
	if err := writeFile(path+".new", []byte(config)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
