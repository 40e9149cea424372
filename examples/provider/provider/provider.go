// Package provider is the cloud provider for Nimbus. It keeps no state: each call reads the
// cloud, decides what must change and applies that, so any call can be repeated after a kill.
package provider

import (
	"context"
	"errors"
	"fmt"
	"io"

	"example.com/nimbus/api"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/ccm"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// name is the value of --cloud-provider, and the scheme of provider IDs.
const name = "nimbus"

// Declare returns all that the manager needs to know.
func Declare() ccm.Provider {
	// The manager calls New before it sets up any loop, so the loop can share the provider.
	p := &provider{}
	return ccm.Provider{
		Name: name,
		// It makes no request, so the manager can start during an outage.
		New: func(text io.Reader) (cloudprovider.Interface, error) {
			c, err := readConfig(text)
			if err != nil {
				return nil, err
			}
			p.cloud, p.clusterID = &api.Client{Endpoint: c.Endpoint, Token: c.Token}, c.ClusterID
			return p, nil
		},
		CheckConfig: checkConfig,
		Controllers: []ccm.Controller{maintenanceController(p)},
	}
}

// provider tells clusters apart by the config's ID, since most leave --cluster-name at its default.
type provider struct {
	cloud                 *api.Client
	clusterID, clusterUID string
}

// The manager finds capabilities by type assertion, so a slip in a signature would turn one off silently.
var (
	_ tropopause.ConcurrencySafe     = (*provider)(nil)
	_ tropopause.Describer           = (*provider)(nil)
	_ tropopause.Inventory           = (*provider)(nil)
	_ tropopause.LoadBalancerPlanner = (*provider)(nil)
	_ tropopause.ProviderIDs         = (*provider)(nil)
)

func (p *provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (p *provider) ProviderName() string    { return name }
func (p *provider) HasClusterID() bool      { return true }
func (p *provider) SafeForConcurrentCalls() {}

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return p, true }
func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p, true }

func (p *provider) Routes() (cloudprovider.Routes, bool)       { return nil, false }
func (p *provider) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (p *provider) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }

func (p *provider) DescribeCloud(ctx context.Context, _ string) (tropopause.Location, error) {
	account, err := p.cloud.Account(ctx)
	if err != nil {
		return tropopause.Location{}, translate(err)
	}
	return tropopause.Location{Region: account.Region, Facts: []string{"project " + account.Project, "cluster ID " + p.clusterID}}, nil
}

// Nimbus has no disks, so the manager never makes these two calls.

func (p *provider) DescribeVolume(context.Context, string) ([]tropopause.Resource, error) {
	return nil, cloudprovider.NotImplemented
}

func (p *provider) RetainVolume(context.Context, string, string) error {
	return cloudprovider.NotImplemented
}

func codeOf(err error) string {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Code
	}
	return ""
}

// translate marks the errors that the loops have a better answer to than a retry.
func translate(err error) error {
	switch codeOf(err) {
	case api.RateLimited:
		return &tropopause.ThrottledError{Err: err}
	case api.OverQuota:
		return fmt.Errorf("%w: %w", tropopause.ErrExhausted, err)
	case api.Unauthorized:
		return fmt.Errorf("%w: %w; check token in the cloud config", tropopause.ErrCredentials, err)
	}
	return err
}

// found turns the cloud's own "not found" into nil. Nothing else proves that a thing is gone.
func found[T any](resource *T, err error) (*T, error) {
	if codeOf(err) == api.NotFound {
		return nil, nil
	}
	return resource, translate(err)
}
