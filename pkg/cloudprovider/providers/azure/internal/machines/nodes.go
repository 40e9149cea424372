package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// Nodes answers the node, lifecycle and pod range loops.
type Nodes struct {
	directory *Directory
	grace     time.Duration
	history   publicHistory
	// statusListDenied is when the list of a whole subscription's statuses was last refused.
	statusListDenied atomic.Pointer[time.Time]

	lister corelisters.NodeLister
	synced cache.InformerSynced
}

var _ interface {
	upstream.InstancesV2
	cloudprovider.FailoverByDefault
	cloudprovider.InstanceLister
	cloudprovider.InstanceStates
	cloudprovider.NodeCIDRMasker
	cloudprovider.NodeFilter
	cloudprovider.ProviderIDs
} = (*Nodes)(nil)

// NewNodes makes no call.
func NewNodes(directory *Directory, settings config.Settings) *Nodes {
	return &Nodes{directory: directory, grace: settings.Nodes.NotFoundGrace, history: publicHistory{byNode: map[types.UID][]netip.Addr{}}}
}

// OwnsProviderID accepts whatever lies under Microsoft.Compute, in any letter case.
func (n *Nodes) OwnsProviderID(providerID string) bool { return computeID.MatchString(providerID) }

// ManagesNode is Managed.
func (n *Nodes) ManagesNode(node *v1.Node) bool { return Managed(node) }

// FailsOverByDefault follows the official manager.
func (n *Nodes) FailsOverByDefault() {}

// InstanceState reads the one machine.
func (n *Nodes) InstanceState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	if !Managed(node) {
		return cloudprovider.InstanceRunning, nil
	}
	state, err := n.readState(ctx, node)
	gone := state == cloudprovider.InstanceUnknown || state == cloudprovider.InstanceTerminated
	switch {
	case (gone || errors.Is(err, upstream.InstanceNotFound)) && time.Since(node.CreationTimestamp.Time) < n.grace:
		return cloudprovider.InstanceRunning, nil
	case errors.Is(err, upstream.InstanceNotFound):
		// The text alone: that a name matches nothing does not prove a machine gone.
		return "", errors.New(err.Error() + "; if the machine is gone, delete the Node")
	}
	return state, err
}

func (n *Nodes) readState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	id, err := n.identify(ctx, node)
	if err != nil {
		return "", err
	}
	m, err := n.readOne(ctx, id)
	switch {
	case err == nil:
		return m.state(node), nil
	case n.directory.absent(id, err), arm.NoInstance(err):
		return cloudprovider.InstanceUnknown, nil
	}
	return "", err
}

func (n *Nodes) identify(ctx context.Context, node *v1.Node) (arm.ID, error) {
	if node.Spec.ProviderID != "" {
		return idOf(node)
	}
	m, err := n.directory.find(ctx, node, time.Now())
	if err != nil {
		return "", err
	}
	return m.ID, nil
}

// InstanceExists fails wherever InstanceState does.
func (n *Nodes) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := n.InstanceState(ctx, node)
	return state == cloudprovider.InstanceRunning || state == cloudprovider.InstanceStopped, err
}

// InstanceShutdown is true only once the machine has finished stopping.
func (n *Nodes) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := n.InstanceState(ctx, node)
	return state == cloudprovider.InstanceStopped, err
}

// InstanceMetadata is as fresh as Directory.Of. It is empty for an unmanaged Node.
func (n *Nodes) InstanceMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	if !Managed(node) {
		return &upstream.InstanceMetadata{}, nil
	}
	m, err := n.directory.Of(ctx, node)
	if err == nil && m.zoneLabel() == "" && awaitsZone(node) {
		m, err = n.withView(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	metadata, err := n.metadataOf(m, node)
	if err != nil {
		return nil, err
	}
	return &metadata, nil
}

// metadataOf makes no call. It returns all that it knows, even with an error for what is lacking.
func (n *Nodes) metadataOf(m *Machine, node *v1.Node) (upstream.InstanceMetadata, error) {
	metadata := upstream.InstanceMetadata{
		ProviderID:   cmp.Or(node.Spec.ProviderID, scheme+string(m.ID)),
		InstanceType: m.size,
		Zone:         m.zoneLabel(),
		Region:       m.location,
	}
	if m.unaddressed != nil {
		return metadata, m.unaddressed
	}
	own := n.history.note(node, m)
	metadata.NodeAddresses = addressesOf(m, node, func(ip netip.Addr) bool { return slices.Contains(own, ip) })
	if metadata.Zone == "" && node.Labels[v1.LabelTopologyZone] == "" {
		return metadata, fmt.Errorf("%s has no zone, and Azure has yet to give its fault domain", m.ID.Name())
	}
	return metadata, nil
}
