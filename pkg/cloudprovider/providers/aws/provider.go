// Package aws is the provider for Amazon Web Services. It takes the official provider's
// config file, annotations and IAM policy, and gives resources the same names, so that
// either can take over from the other.
//
// It has been tested on the moto emulator, and never on AWS itself.
package aws

import (
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/ebs"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/routes"
)

// Name is the value of --cloud-provider, and the scheme of provider IDs.
const Name = "aws"

// discoveryTimeout bounds the reading of what the config leaves out.
const discoveryTimeout = time.Minute

type provider struct {
	*instances.Nodes
	*routes.Tables
	*balancer.Balancers
	*ebs.Disks
	account *account.Account
}

// The manager finds optional capabilities by type assertion, so a slip in a
// signature would turn one off silently.
var _ interface {
	upstream.InformerUser
	cloudprovider.ConcurrencySafe
	cloudprovider.Describer
	cloudprovider.InstanceLister
	cloudprovider.InstanceStates
	cloudprovider.InstanceTagger
	cloudprovider.Inventory
	cloudprovider.LeanNodes
	cloudprovider.LoadBalancerPlanner
	cloudprovider.ProviderIDs
	cloudprovider.VolumeExpander
	cloudprovider.Volumes
} = (*provider)(nil)

// CheckConfig judges a cloud.conf without making any request.
func CheckConfig(file io.Reader) (cloudprovider.ConfigReport, error) {
	_, report, err := config.Parse(file)
	return report, err
}

// New reads a cloud.conf, which may be nil. It calls AWS only to discover a region, VPC or
// cluster ID that the file does not give.
func New(file io.Reader) (upstream.Interface, error) { return newWith(file, account.Options{}) }

func newWith(file io.Reader, options account.Options) (upstream.Interface, error) {
	settings, _, err := config.Parse(file)
	if err != nil {
		return nil, err
	}
	// The standard factory passes no context.
	ctx, cancel := context.WithTimeout(context.Background(), discoveryTimeout)
	defer cancel()
	a, err := account.Connect(ctx, settings, options)
	if err != nil {
		return nil, err
	}
	directory := instances.NewDirectory(a)
	return &provider{
		Nodes:     instances.NewNodes(a, directory, settings),
		Tables:    routes.New(a, directory, settings),
		Balancers: balancer.New(a, directory, settings),
		Disks:     ebs.New(a, directory),
		account:   a,
	}, nil
}

func (p *provider) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) { p.TakeOver() }

func (p *provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.WatchNodes(nodes.Lister(), nodes.Informer().HasSynced)
	p.UseNodes(nodes.Lister(), nodes.Informer().HasSynced)
}

func (p *provider) ProviderName() string    { return Name }
func (p *provider) HasClusterID() bool      { return p.account.Cluster.ID != "" }
func (p *provider) SafeForConcurrentCalls() {}
func (p *provider) AcceptsLeanNodes()       {}

func (p *provider) InstancesV2() (upstream.InstancesV2, bool)   { return p.Nodes, true }
func (p *provider) LoadBalancer() (upstream.LoadBalancer, bool) { return p.Balancers, true }
func (p *provider) Routes() (upstream.Routes, bool)             { return p.Tables, true }

func (p *provider) Instances() (upstream.Instances, bool) { return nil, false }
func (p *provider) Zones() (upstream.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (upstream.Clusters, bool)   { return nil, false }

func (p *provider) DescribeCloud(ctx context.Context, _ string) (cloudprovider.Location, error) {
	return p.account.Locate(ctx)
}

func (p *provider) SetClusterUID(uid types.UID) { p.account.Cluster.UID = string(uid) }

// ListOwned does without a kind that the IAM role may not list: a cluster that has no use
// for balancers, or for our disks, need not grant their actions. Disks outlast their VPC, so
// its absence is an error only if no disk shows that this is the right account and region.
func (p *provider) ListOwned(ctx context.Context, _ string) (owned []cloudprovider.Owned, err error) {
	var noVPC error
	for _, kind := range []struct {
		name, action string
		list         func(context.Context) ([]cloudprovider.Owned, error)
	}{
		{"balancers", "elasticloadbalancing:DescribeLoadBalancers", p.ListOwnedBalancers},
		{"disks", "ec2:DescribeVolumes", p.ListOwnedVolumes},
	} {
		err := p.account.Optional(ctx, kind.action, func(ctx context.Context) error {
			listed, err := kind.list(ctx)
			owned = append(owned, listed...)
			return err
		})
		if errors.Is(err, account.ErrNoVPC) {
			noVPC = err
		} else if err != nil && !account.Denied(err) {
			return nil, err
		}
		if err != nil {
			cloudprovider.Notify(ctx, cloudprovider.Notice{Message: kind.name + " could not be listed: " + err.Error()})
		}
	}
	if len(owned) == 0 {
		return nil, noVPC
	}
	return owned, nil
}
