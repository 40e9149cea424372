package azure

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/disks"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
)

// cluster is what the manager has told of Kubernetes.
type cluster struct {
	uid    string
	nodes  corelisters.NodeLister
	synced cache.InformerSynced
	// leads is true once this process may write.
	leads bool
}

func (c cluster) UID() string { return c.uid }

// Nodes returns none until all are known. A pool is then left as it is.
func (c cluster) Nodes() []*v1.Node {
	if c.nodes == nil || !c.synced() {
		return nil
	}
	nodes, _ := c.nodes.List(labels.Everything()) // A lister's List cannot fail.
	return nodes
}

// parts do the work, under one config.
type parts struct {
	nodes     *machines.Nodes
	routes    *routes.Tables
	balancers *balancer.Balancers
	disks     *disks.Disks
}

func newParts(client *arm.Client, settings config.Settings, c cluster) *parts {
	directory := machines.NewDirectory(client, settings)
	p := &parts{
		nodes:     machines.NewNodes(directory, settings),
		routes:    routes.New(client, directory, settings),
		balancers: balancer.New(client, directory, settings, c),
		disks:     disks.New(client, settings),
	}
	p.disks.SetClusterUID(c.uid)
	if c.leads {
		p.balancers.TakeOver()
	}
	if c.nodes != nil {
		p.nodes.WatchNodes(c.nodes, c.synced)
		p.routes.UseNodes(c.nodes, c.synced)
	}
	return p
}
