package localcloud

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/proxy"
)

// resumeBalancers opens the ports of the stored balancers. A port that has been
// taken meanwhile is left out of its balancer, so that the owner sees it missing
// and all else works.
func (c *Cloud) resumeBalancers(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, balancer := range c.balancers.rows {
		p := proxy.New(balancer.Address, c.checker)
		p.SetBackends(balancer.Backends)
		wanted := balancer.Listeners
		balancer.Listeners = nil
		for _, listener := range wanted {
			config := balancer.BalancerConfig
			config.Listeners = append(slices.Clip(config.Listeners), listener)
			if err := p.Configure(config); err != nil {
				klog.FromContext(ctx).Error(err, "A balancer lost one of its ports", "balancer", name)
				continue
			}
			balancer.BalancerConfig = config
		}
		c.balancers.rows[name], c.proxies[name] = balancer, p
	}
}

func (c *Cloud) createBalancer(spec cloudapi.BalancerSpec) (cloudapi.Balancer, error) {
	if err := cmp.Or(checkName("balancer name", spec.Name), checkConfig(spec.BalancerConfig)); err != nil {
		return cloudapi.Balancer{}, err
	}
	if _, taken := c.balancers.rows[spec.Name]; taken {
		return cloudapi.Balancer{}, cloudapi.Errorf(cloudapi.AlreadyExists, "balancer %s already exists", spec.Name)
	}
	address, err := c.addresses.allocate()
	if err != nil {
		return cloudapi.Balancer{}, err
	}
	spec.Backends = sortedSet(spec.Backends)
	p := proxy.New(address, c.checker)
	p.SetBackends(spec.Backends)
	if err = c.network.addAddress(address); err == nil {
		err = p.Configure(spec.BalancerConfig)
	}
	if err != nil {
		return cloudapi.Balancer{}, cmp.Or(c.releaseBalancerAddress(address), err)
	}
	balancer := cloudapi.Balancer{BalancerSpec: spec, Address: address, Created: time.Now().UTC()}
	c.balancers.put(spec.Name, balancer)
	c.proxies[spec.Name] = p
	return balancer, nil
}

// releaseBalancerAddress keeps an address that is still the router's from going
// to an instance.
func (c *Cloud) releaseBalancerAddress(address netip.Addr) error {
	if err := c.network.removeAddress(address); err != nil {
		return err
	}
	c.addresses.release(address)
	return nil
}

func checkConfig(config cloudapi.BalancerConfig) error {
	if len(config.Listeners) == 0 {
		return cloudapi.Errorf(cloudapi.Invalid, "a balancer needs at least one listener")
	}
	seen := map[cloudapi.Listener]bool{}
	for _, listener := range config.Listeners {
		front := cloudapi.Listener{Protocol: listener.Protocol, Port: listener.Port}
		switch {
		case listener.Protocol != cloudapi.TCP && listener.Protocol != cloudapi.UDP:
			return cloudapi.Errorf(cloudapi.Invalid, "port %d has protocol %q; use TCP or UDP", listener.Port, listener.Protocol)
		case listener.Port == 0 || listener.BackendPort == 0:
			return cloudapi.Errorf(cloudapi.Invalid, "a listener needs a port and a backend port")
		case seen[front]:
			return cloudapi.Errorf(cloudapi.Invalid, "%s port %d has two listeners", listener.Protocol, listener.Port)
		}
		seen[front] = true
	}
	for _, source := range config.SourceRanges {
		if !source.IsValid() {
			return cloudapi.Errorf(cloudapi.Invalid, "a source range is empty")
		}
	}
	if config.HealthCheck.Port == 0 || !strings.HasPrefix(config.HealthCheck.Path, "/") {
		return cloudapi.Errorf(cloudapi.Invalid, "a health check needs a port, and a path that starts with /")
	}
	return nil
}

func sortedSet(ids []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

func (c *Cloud) getBalancer(ref cloudapi.Ref) (cloudapi.Balancer, error) {
	return c.balancers.get(ref.Name)
}

// balancerHealth takes the cloud's lock itself, so as not to hold it while it probes.
func (c *Cloud) balancerHealth(ctx context.Context, ref cloudapi.Ref) ([]cloudapi.BackendHealth, error) {
	balancer, err := transact(c, func() (cloudapi.Balancer, error) { return c.getBalancer(ref) })
	if err != nil {
		return nil, err
	}
	return c.checker.CheckAll(ctx, balancer.Backends, balancer.HealthCheck), nil
}

func (c *Cloud) configureBalancer(request cloudapi.ConfigureRequest) error {
	balancer, err := c.balancers.get(request.Name)
	if err := cmp.Or(err, checkConfig(request.Config)); err != nil {
		return err
	}
	if err := c.proxies[request.Name].Configure(request.Config); err != nil {
		return err
	}
	balancer.BalancerConfig = request.Config
	c.balancers.put(request.Name, balancer)
	return nil
}

func (c *Cloud) setBackends(request cloudapi.BackendsRequest) error {
	balancer, err := c.balancers.get(request.Name)
	if err != nil {
		return err
	}
	balancer.Backends = sortedSet(request.Backends)
	c.proxies[request.Name].SetBackends(balancer.Backends)
	c.balancers.put(request.Name, balancer)
	return nil
}

func (c *Cloud) deleteBalancer(ref cloudapi.Ref) error {
	balancer, err := c.getBalancer(ref)
	if err != nil {
		return err
	}
	if err := checkOwner(balancerKind, ref.Name, balancer.Tags, ref.IfTags); err != nil {
		return err
	}
	// The ports close first, so that clients still hear that their connections end.
	c.proxies[ref.Name].Close()
	if err := c.releaseBalancerAddress(balancer.Address); err != nil {
		return err
	}
	delete(c.proxies, ref.Name)
	c.balancers.delete(ref.Name)
	return nil
}
