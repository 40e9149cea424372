// Package instances reads EC2 instances in bulk, and answers what the loops ask about
// Nodes: which instance, its state, addresses and labels. It also tags instances.
package instances

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// Nodes answers the node, lifecycle and tagging loops.
type Nodes struct {
	account   *account.Account
	directory *Directory
	families  []v1.IPFamily
	zones     *zones
	topology  *topology
	fargate   coalesce.Merger[[]string, map[string]*Instance]
	tagging   coalesce.Merger[tagRequest, map[tagRequest]error]

	lister corelisters.NodeLister
	synced cache.InformerSynced
	// lastList saves reading an instance again when its entry was incomplete.
	lastList atomic.Pointer[leftovers]
}

var _ interface {
	upstream.InstancesV2
	cloudprovider.InstanceStates
	cloudprovider.InstanceLister
	cloudprovider.InstanceTagger
	cloudprovider.ProviderIDs
} = (*Nodes)(nil)

// NewNodes makes no call.
func NewNodes(a *account.Account, directory *Directory, settings config.Settings) *Nodes {
	n := &Nodes{
		account:   a,
		directory: directory,
		families:  settings.NodeIPFamilies,
		zones:     newZones(a),
		topology:  newTopology(a, settings.TopologyTypes),
	}
	n.fargate.Serve = n.serveFargate
	n.tagging.Serve = n.serveTags
	return n
}

// OwnsProviderID goes by the scheme, or for an ID with none by its last segment.
func (n *Nodes) OwnsProviderID(providerID string) bool { return providerid.Ours(providerID) }

// InstanceState is "unknown" only for a well-formed provider ID that EC2 has no record of.
func (n *Nodes) InstanceState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	instance, err := n.instanceOf(ctx, node)
	switch {
	case err == nil:
		return stateOf(instance)
	case errors.Is(err, upstream.InstanceNotFound) && node.Spec.ProviderID != "":
		return cloudprovider.InstanceUnknown, nil
	case errors.Is(err, upstream.InstanceNotFound):
		// The text alone, so that nobody takes it for an answer.
		return "", errors.New(err.Error() + "; if the machine is gone, delete the Node")
	}
	return "", err
}

// InstanceExists fails wherever InstanceState does.
func (n *Nodes) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := n.InstanceState(ctx, node)
	return state == cloudprovider.InstanceRunning || state == cloudprovider.InstanceStopped, err
}

// InstanceShutdown is true only once the instance has finished stopping.
func (n *Nodes) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := n.InstanceState(ctx, node)
	return state == cloudprovider.InstanceStopped, err
}

// InstanceMetadata asks for the topology only on behalf of a Node that awaits initialisation.
func (n *Nodes) InstanceMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	instance := n.lastList.Load().instanceOf(node)
	if instance == nil {
		var err error
		if instance, err = n.instanceOf(ctx, node); err != nil {
			return nil, err
		}
	}
	if state, err := stateOf(instance); err != nil {
		return nil, err
	} else if state == cloudprovider.InstanceTerminated {
		return nil, fmt.Errorf("%w: %s is terminated", upstream.InstanceNotFound, instance.ID)
	}
	if node.Labels[zoneIDLabel] == "" && instance.Zone != "" {
		if err := n.zones.learn(ctx, instance.Zone); err != nil {
			return nil, err
		}
	}
	if needsTopology(node) {
		if err := n.topology.learn(ctx, instance); err != nil {
			return nil, err
		}
	}
	metadata, err := n.metadataOf(instance, node)
	if err != nil {
		return nil, err
	}
	return &metadata, nil
}

func needsTopology(node *v1.Node) bool {
	return node.Labels[layerLabel(1)] == "" &&
		slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })
}

// metadataOf makes no call. It returns all that it knows, even with an error for what is lacking.
func (n *Nodes) metadataOf(instance *Instance, node *v1.Node) (upstream.InstanceMetadata, error) {
	metadata := upstream.InstanceMetadata{
		ProviderID:       node.Spec.ProviderID,
		InstanceType:     instance.Type,
		Zone:             instance.Zone,
		Region:           n.account.Region,
		AdditionalLabels: map[string]string{},
	}
	if metadata.ProviderID == "" {
		metadata.ProviderID = providerid.Of(instance.Zone, instance.ID)
	}
	if id := n.zones.id(instance.Zone); id != "" {
		metadata.AdditionalLabels[zoneIDLabel] = id
	}
	layers, _ := n.topology.known(instance)
	maps.Copy(metadata.AdditionalLabels, layers)

	var err error
	if metadata.NodeAddresses, err = addressesOf(instance, n.families, node.Status.Addresses); err == nil && instance.Zone == "" {
		err = fmt.Errorf("EC2 gives no zone for %s", instance.ID)
	}
	return metadata, err
}

// instanceOf makes a fresh read. Finding nothing is an error that wraps InstanceNotFound.
func (n *Nodes) instanceOf(ctx context.Context, node *v1.Node) (*Instance, error) {
	if node.Spec.ProviderID == "" {
		return n.instanceNamed(ctx, node.Name)
	}
	m, err := providerid.Parse(node.Spec.ProviderID)
	if err != nil {
		return nil, account.Invalid("%w", err)
	}
	if m.FargateIP != "" {
		return n.fargateAt(ctx, m.FargateIP)
	}
	instance, err := n.instanceWithID(ctx, m.ID)
	if errors.Is(err, upstream.InstanceNotFound) && !providerid.Issuable(m.ID) {
		return nil, account.Invalid("%w", providerid.Malformed(node.Spec.ProviderID))
	}
	return instance, err
}

func (n *Nodes) instanceWithID(ctx context.Context, id string) (*Instance, error) {
	found, err := n.directory.Get(ctx, 0, id)
	if err == nil && found[id] == nil {
		err = fmt.Errorf("%w: this account has no instance %s in %s", upstream.InstanceNotFound, id, n.account.Region)
	}
	return found[id], err
}

func stateOf(instance *Instance) (cloudprovider.InstanceState, error) {
	switch ec2types.InstanceStateName(instance.State) {
	case ec2types.InstanceStateNamePending, ec2types.InstanceStateNameRunning, ec2types.InstanceStateNameStopping, ec2types.InstanceStateNameShuttingDown:
		return cloudprovider.InstanceRunning, nil
	case ec2types.InstanceStateNameStopped:
		return cloudprovider.InstanceStopped, nil
	case ec2types.InstanceStateNameTerminated:
		return cloudprovider.InstanceTerminated, nil
	}
	return "", fmt.Errorf("EC2 gives the unknown state %q for %s", instance.State, instance.ID)
}
