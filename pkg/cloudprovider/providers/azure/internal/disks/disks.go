// Package disks makes, attaches, grows and deletes managed disks for the volume loop.
//
// A call follows the operation that it starts to its end. One that meets another's operation
// on a disk returns a RetryError. Every decision rests on a fresh read.
package disks

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
)

// Driver is the CSI driver name.
const Driver = "disk.tropopause.dev"

// Needs are the actions that the volume loop uses.
var Needs = []role.Need{
	{Action: "Microsoft.Compute/disks/read"},
	{Action: "Microsoft.Compute/disks/write"},
	{Action: "Microsoft.Compute/disks/delete"},
	{Action: "Microsoft.Compute/locations/DiskOperations/read"},
	{Action: "Microsoft.Compute/locations/operations/read"},
	{Action: "Microsoft.Compute/virtualMachines/read", When: onVMs},
	{Action: "Microsoft.Compute/virtualMachines/write", When: onVMs},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read", When: onInstances},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write", When: onInstances},
	{Action: "Microsoft.Compute/diskEncryptionSets/read", When: "a StorageClass sets diskEncryptionSetID"},
}

const (
	onVMs       = "nodes are VMs, alone or in flexible scale sets"
	onInstances = "nodes are in uniform scale sets"
)

// Disks are one cluster's managed disks. Calls for different disks may run at once.
type Disks struct {
	client     *arm.Client
	home       home
	clusterUID atomic.Value

	places places
	// survey fills places with what earlier leaders made.
	survey *coalesce.Reader[struct{}]
	// creating holds the key of each disk that a call is looking for or making.
	creating sync.Map
	editors  editors
}

// home is where disks go unless their class says otherwise.
type home struct{ subscription, group, location, edgeZone string }

var (
	_ cloudprovider.Volumes        = (*Disks)(nil)
	_ cloudprovider.VolumeExpander = (*Disks)(nil)
)

// New makes no call.
func New(client *arm.Client, settings config.Settings) *Disks {
	d := &Disks{client: client, home: home{settings.Subscription, settings.ResourceGroup, settings.Location, settings.EdgeZone}}
	d.survey = coalesce.NewReader(func(ctx context.Context) (struct{}, error) { return struct{}{}, d.findStrays(ctx) })
	return d
}

// VolumeDriver returns Driver.
func (*Disks) VolumeDriver() string { return Driver }

// SetClusterUID gives the mark that tells this cluster's disks from those of another of its name.
func (d *Disks) SetClusterUID(uid string) { d.clusterUID.Store(uid) }

func (d *Disks) cluster(name string) cluster {
	uid, _ := d.clusterUID.Load().(string)
	return cluster{name, uid}
}
