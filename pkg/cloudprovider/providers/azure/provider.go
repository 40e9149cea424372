// Package azure is the provider for Microsoft Azure. It takes the official provider's
// azure.json and annotations, and gives resources the same names, so that either can take
// over from the other.
//
// It has been tested on a simulator of Azure Resource Manager, and never on Azure itself.
package azure

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/connect"
)

// Name is the value of --cloud-provider, and the scheme of provider IDs.
const Name = "azure"

// discoveryTimeout bounds the reading of a custom cloud's endpoints.
const discoveryTimeout = time.Minute

type provider struct {
	connection *connect.Connection
	// parts are built again when the config changes. A call ends on those that it began on.
	parts atomic.Pointer[parts]

	mu      sync.Mutex
	cluster cluster
}

// The manager finds optional capabilities by type assertion, so a slip in a
// signature would turn one off silently.
var _ interface {
	upstream.InformerUser
	cloudprovider.ConcurrencySafe
	cloudprovider.ConfigReloader
	cloudprovider.Describer
	cloudprovider.FailoverByDefault
	cloudprovider.InstanceLister
	cloudprovider.InstanceStates
	cloudprovider.Inventory
	cloudprovider.LeanNodes
	cloudprovider.LoadBalancerPlanner
	cloudprovider.NodeCIDRMasker
	cloudprovider.NodeFilter
	cloudprovider.ProviderIDs
	cloudprovider.VolumeExpander
	cloudprovider.Volumes
} = (*provider)(nil)

// CheckConfig judges an azure.json without making any request.
func CheckConfig(file io.Reader) (cloudprovider.ConfigReport, error) {
	_, report, err := config.Parse(file)
	return report, err
}

// New reads an azure.json. It makes a request only to learn the endpoints of a custom cloud.
func New(file io.Reader) (upstream.Interface, error) { return newWith(file, connect.Options{}) }

func newWith(file io.Reader, options connect.Options) (upstream.Interface, error) {
	settings, _, err := config.Parse(file)
	if err != nil {
		return nil, err
	}
	// The standard factory passes no context.
	ctx, cancel := context.WithTimeout(context.Background(), discoveryTimeout)
	defer cancel()
	p := &provider{}
	if p.connection, err = connect.Open(ctx, settings, options); err != nil {
		return nil, err
	}
	p.rebuild(func(*cluster) {})
	return p, nil
}

func (p *provider) rebuild(learn func(*cluster)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	learn(&p.cluster)
	client, settings := p.connection.Current()
	p.parts.Store(newParts(client, settings, p.cluster))
}

func (p *provider) ReloadConfig(_ context.Context, change cloudprovider.ConfigChange) error {
	outdated, err := p.connection.Reload(change)
	if outdated {
		p.rebuild(func(*cluster) {})
	}
	return err
}

func (p *provider) SetClusterUID(uid types.UID) { p.rebuild(func(c *cluster) { c.uid = string(uid) }) }

func (p *provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.rebuild(func(c *cluster) { c.nodes, c.synced = nodes.Lister(), nodes.Informer().HasSynced })
}

func (p *provider) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {
	p.rebuild(func(c *cluster) { c.leads = true })
}

func (p *provider) ProviderName() string    { return Name }
func (p *provider) HasClusterID() bool      { return true }
func (p *provider) SafeForConcurrentCalls() {}
func (p *provider) AcceptsLeanNodes()       {}
func (p *provider) FailsOverByDefault()     {}

func (p *provider) InstancesV2() (upstream.InstancesV2, bool)   { return p, true }
func (p *provider) LoadBalancer() (upstream.LoadBalancer, bool) { return p, true }
func (p *provider) Routes() (upstream.Routes, bool)             { return p, true }

func (p *provider) Instances() (upstream.Instances, bool) { return nil, false }
func (p *provider) Zones() (upstream.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (upstream.Clusters, bool)   { return nil, false }

// ListOwned does without a kind that the role may not list: a cluster that has no use for
// balancers, or for our disks, need not grant their actions. Disks may outlast the cluster's
// resource group, so its absence is an error only if no disk shows that the subscription is right.
func (p *provider) ListOwned(ctx context.Context, cluster string) ([]cloudprovider.Owned, error) {
	parts := p.parts.Load()
	balancers, balancersErr := parts.balancers.ListOwnedBalancers(ctx, cluster)
	if balancersErr != nil && !arm.Denied(balancersErr) && !arm.GroupNotFound(balancersErr) {
		return nil, balancersErr
	}
	volumes, err := parts.disks.ListOwnedVolumes(ctx)
	if err != nil && !arm.Denied(err) {
		return nil, err
	}
	if len(volumes) == 0 && arm.GroupNotFound(balancersErr) {
		return nil, balancersErr
	}
	unlisted := func(kind string, err error) {
		if err != nil {
			cloudprovider.Notify(ctx, cloudprovider.Notice{Message: kind + " could not be listed: " + err.Error()})
		}
	}
	unlisted("balancers", balancersErr)
	unlisted("disks", err)
	return append(balancers, volumes...), nil
}
