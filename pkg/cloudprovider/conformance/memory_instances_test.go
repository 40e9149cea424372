package conformance

import (
	"context"
	"errors"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// machine returns the name and state of a Node's machine.
func (r request) machine(node *v1.Node) (string, cloudprovider.InstanceState, error) {
	if r.is("changes its arguments") {
		node.Labels = nil
	}
	name := strings.TrimPrefix(node.Spec.ProviderID, "memory://")
	if name == "" && !r.is("needs a provider ID") || r.is("goes by name") {
		name = node.Name
	}
	r.current.Store(name)
	all, err := r.read()
	if r.is("shares a variable") {
		name = r.current.Load().(string)
	}
	machine, exists := all["machine/"+name]
	switch state := cloudprovider.InstanceState(machine.Value); {
	case err != nil && node.Spec.ProviderID == "" && r.is("takes a failed search for no match"):
		return name, cloudprovider.InstanceUnknown, nil
	case err != nil:
		return "", "", err
	case !exists && r.is("fails on what is gone"):
		return "", "", errors.New("no such machine")
	case !exists, state == cloudprovider.InstanceStopped && r.is("takes stopped for gone"):
		return name, cloudprovider.InstanceUnknown, nil
	case r.is("takes running for stopped"):
		return name, cloudprovider.InstanceStopped, nil
	default:
		return name, state, nil
	}
}

func (r request) metadataOf(name string) upstream.InstanceMetadata {
	metadata := upstream.InstanceMetadata{ProviderID: "memory://" + name, NodeAddresses: addressesFor(name), Zone: "north-1", Region: "north"}
	if r.is("gives another zone") {
		metadata.Zone = "1"
	} else if r.is("gives no addresses") {
		metadata.NodeAddresses = nil
	}
	return metadata
}

func (p *memoryProvider) InstanceState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	return serve(ctx, p, "InstanceState", func(r request) (cloudprovider.InstanceState, error) {
		_, state, err := r.machine(node)
		return state, err
	})
}

func (p *memoryProvider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	return serve(ctx, p, "InstanceExists", func(r request) (bool, error) {
		_, state, err := r.machine(node)
		return state != cloudprovider.InstanceUnknown, err
	})
}

func (p *memoryProvider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	return serve(ctx, p, "InstanceShutdown", func(r request) (bool, error) {
		_, state, err := r.machine(node)
		return state == cloudprovider.InstanceStopped, err
	})
}

func (p *memoryProvider) InstanceMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	return serve(ctx, p, "InstanceMetadata", func(r request) (*upstream.InstanceMetadata, error) {
		name, state, err := r.machine(node)
		if state == cloudprovider.InstanceUnknown {
			err = upstream.InstanceNotFound
		}
		return new(r.metadataOf(name)), err
	})
}

func (p *memoryProvider) ListInstances(ctx context.Context) ([]cloudprovider.Instance, error) {
	return serve(ctx, p, "ListInstances", func(r request) (listed []cloudprovider.Instance, _ error) {
		all, err := r.read()
		for name, machine := range all.of("machine") {
			instance := cloudprovider.Instance{InstanceMetadata: r.metadataOf(name), State: cloudprovider.InstanceState(machine.Value)}
			if !r.is("gives no names") {
				instance.NodeNames = []string{name}
			}
			listed = append(listed, instance)
		}
		return listed, err
	})
}

func (p *memoryProvider) OwnsProviderID(id string) bool {
	owns, _ := serve(p.cloud.life, p, "OwnsProviderID", func(r request) (bool, error) {
		return strings.HasPrefix(id, "memory://") || r.is("is lax") && strings.HasPrefix(id, "memory"), nil
	})
	return owns
}

func (p *memoryProvider) TaggedLabel() string {
	if p.fault == "TaggedLabel is no label" {
		return "example.com/is/tagged"
	}
	return "example.com/tagged"
}

func (p *memoryProvider) TagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error {
	return act(ctx, p, "TagInstance", func(r request) error {
		name, state, err := r.machine(node)
		if err != nil {
			return err
		} else if state == cloudprovider.InstanceUnknown {
			return upstream.InstanceNotFound
		}
		return r.write(func(all table) error {
			for key, value := range tags {
				all["tag/"+name+"/"+key] = record{Value: value}
			}
			return nil
		})
	})
}

func (p *memoryProvider) UntagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error {
	return act(ctx, p, "UntagInstance", func(r request) error {
		all, err := r.read()
		for key, value := range tags {
			if key = "tag/" + node.Name + "/" + key; all[key].Value == value || r.is("ignores values") {
				err = errors.Join(err, r.remove(key))
			}
		}
		return err
	})
}

// olderInstances has the faults of the InstancesV2 method that each of its own stands for.
type olderInstances struct {
	upstream.Instances
	upstream.Zones
	p *memoryProvider
}

func withID(id string) *v1.Node { return &v1.Node{Spec: v1.NodeSpec{ProviderID: id}} }

func (o olderInstances) InstanceID(ctx context.Context, name types.NodeName) (string, error) {
	_, err := o.p.InstanceMetadata(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(name)}})
	return string(name), err
}

func (o olderInstances) InstanceExistsByProviderID(ctx context.Context, id string) (bool, error) {
	return o.p.InstanceExists(ctx, withID(id))
}

func (o olderInstances) InstanceShutdownByProviderID(ctx context.Context, id string) (bool, error) {
	return o.p.InstanceShutdown(ctx, withID(id))
}

func (o olderInstances) NodeAddressesByProviderID(ctx context.Context, id string) ([]v1.NodeAddress, error) {
	metadata, err := o.p.InstanceMetadata(ctx, withID(id))
	if err != nil {
		return nil, err
	}
	return metadata.NodeAddresses, nil
}

func (olderInstances) NodeAddresses(context.Context, types.NodeName) ([]v1.NodeAddress, error) {
	return nil, upstream.NotImplemented
}

func (olderInstances) InstanceTypeByProviderID(context.Context, string) (string, error) {
	return "", upstream.NotImplemented
}

func (olderInstances) InstanceType(context.Context, types.NodeName) (string, error) { return "", nil }

func (olderInstances) GetZoneByProviderID(context.Context, string) (upstream.Zone, error) {
	return upstream.Zone{FailureDomain: "north-1", Region: "north"}, nil
}
