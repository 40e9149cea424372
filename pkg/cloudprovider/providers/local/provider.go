// Package local is the provider for the cloud that local-cluster runs, and the
// example for vendors to copy.
//
// It keeps no state. Each call observes the cloud, decides what must change and
// applies that, so a call that finds nothing to change writes nothing, and any
// call can be repeated after a kill. A resource is ours only if it has the tags
// that our creating call gave it.
package local

import (
	"fmt"
	"io"

	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Name is the value of --cloud-provider, and the scheme of provider IDs.
const Name = "local"

// The cluster's tag never proves ownership alone: each kind of resource also has
// a tag for the object that it serves.
const (
	clusterTag    = "tropopause.dev/cluster"
	serviceUIDTag = "tropopause.dev/service-uid"
	nodeTag       = "tropopause.dev/node"
	driverTag     = "tropopause.dev/driver"

	// These decide whether a resource can count as an orphan.
	clusterUIDTag = "tropopause.dev/cluster-uid"
	claimUIDTag   = "tropopause.dev/claim-uid"
	retainedTag   = "tropopause.dev/retained"

	// These name the Service or claim, as NAMESPACE/NAME.
	serviceTag = "tropopause.dev/service"
	claimTag   = "tropopause.dev/claim"
)

// provider tells clusters apart by the config's cluster ID. It ignores the
// cluster name that calls carry, since most clusters leave that at its default.
type provider struct {
	cloud     *cloudapi.Client
	clusterID string
	// clusterUID is set before any other call, or never.
	clusterUID string
}

// The manager finds optional capabilities by type assertion, so a slip in a
// signature would turn one off silently.
var (
	_ tropopause.ConcurrencySafe     = (*provider)(nil)
	_ tropopause.Describer           = (*provider)(nil)
	_ tropopause.InstanceStates      = (*provider)(nil)
	_ tropopause.InstanceLister      = (*provider)(nil)
	_ tropopause.Inventory           = (*provider)(nil)
	_ tropopause.LeanNodes           = (*provider)(nil)
	_ tropopause.LoadBalancerPlanner = (*provider)(nil)
	_ tropopause.ProviderIDs         = (*provider)(nil)
	_ tropopause.Volumes             = (*provider)(nil)
)

// New reads the content of the --cloud-config file. It does not call the cloud,
// so the manager can start during an outage.
func New(config io.Reader) (cloudprovider.Interface, error) {
	settings, err := readConfig(config)
	if err != nil {
		return nil, fmt.Errorf("the local provider's config: %w", err)
	}
	return &provider{cloud: cloudapi.NewClient(settings.Endpoint), clusterID: settings.ClusterID}, nil
}

func (p *provider) Initialize(_ cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	if stop == nil {
		return
	}
	go func() {
		<-stop
		p.cloud.Close()
	}()
}

func (p *provider) ProviderName() string    { return Name }
func (p *provider) HasClusterID() bool      { return true }
func (p *provider) SafeForConcurrentCalls() {}
func (p *provider) AcceptsLeanNodes()       {}

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return p, true }
func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p, true }
func (p *provider) Routes() (cloudprovider.Routes, bool)             { return p, true }

func (p *provider) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (p *provider) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }

// checkCluster refuses a resource that we may use without owning it, such as an
// instance, if its tags give it to another cluster.
func (p *provider) checkCluster(what string, tags cloudapi.Tags) error {
	if owner, tagged := tags[clusterTag]; tagged && owner != p.clusterID {
		return invalid("%s belongs to cluster %q and this is %q; check clusterID in the cloud config", what, owner, p.clusterID)
	}
	return nil
}
