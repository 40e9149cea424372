package suite_test

import (
	"context"
	"errors"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// faultAnnotation arms the balancers' faults, and so shows that --service-annotation reaches the provider.
const faultAnnotation = "example.com/faults"

// broken has, for each check, the fault that the check is there to find.
type broken struct {
	clt.Provider

	mu sync.Mutex
	// claims has the name of each disk's claim, which is that of its check.
	claims   map[string]string
	oldPorts []v1.ServicePort
	shared   *v1.LoadBalancerStatus
}

func breakProvider(p clt.Provider) upstream.Interface {
	return &broken{Provider: p, claims: map[string]string{}}
}

func (b *broken) LoadBalancer() (upstream.LoadBalancer, bool) { return b, true }

func (b *broken) EnsureLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if service.Annotations[faultAnnotation] != "on=all,of them" {
		return b.Provider.EnsureLoadBalancer(ctx, cluster, service, nodes)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	service = service.DeepCopy()
	switch service.Name {
	case "balancers-create":
		return nil, errors.New("no <quota>\nis \x1b[31mleft")
	case "balancers-traffic":
		service.Spec.Ports[0].Port += 100
	case "balancers-no-op-edit":
		if len(service.Annotations) > 1 {
			return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: "127.0.0.1"}}}, nil
		}
	case "balancers-port-edit":
		if b.oldPorts == nil {
			b.oldPorts = service.Spec.Ports
		} else if b.oldPorts[0].Port != service.Spec.Ports[0].Port {
			service.Spec.Ports = append(service.Spec.Ports, b.oldPorts...)
		}
	}
	status, err := b.Provider.EnsureLoadBalancer(ctx, cluster, service, nodes)
	if err == nil && strings.HasPrefix(service.Name, "balancers-several") {
		if b.shared == nil {
			b.shared = status
		}
		return b.shared.DeepCopy(), nil
	}
	return status, err
}

func (b *broken) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *v1.Service) error {
	switch service.Name {
	case "balancers-delete":
		return nil
	case "balancers-to-cluster-ip":
		return errors.New("the cloud refuses")
	}
	return b.Provider.EnsureLoadBalancerDeleted(ctx, cluster, service)
}

func (b *broken) OwnsProviderID(string) bool { return true }

// InstanceState takes a machine that is stopped, or is another cloud's, for one that is gone.
func (b *broken) InstanceState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	if !b.Provider.OwnsProviderID(node.Spec.ProviderID) {
		return cloudprovider.InstanceTerminated, nil
	}
	state, err := b.Provider.InstanceState(ctx, node)
	if state == cloudprovider.InstanceStopped {
		state = cloudprovider.InstanceTerminated
	}
	return state, err
}

func (b *broken) ListInstances(context.Context) ([]cloudprovider.Instance, error) { return nil, nil }

func (b *broken) CreateVolume(ctx context.Context, cluster string, request cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	if request.Claim.Name == "volumes-provision" {
		return nil, cloudprovider.ErrInvalidRequest
	}
	volume, err := b.Provider.CreateVolume(ctx, cluster, request)
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.claims[volume.ID] = request.Claim.Name
	}
	return volume, err
}

func (b *broken) refuse(volumeID, claim string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.claims[volumeID] == claim
}

func (b *broken) DetachVolume(ctx context.Context, attachment cloudprovider.VolumeAttachment) error {
	if b.refuse(attachment.VolumeID, "volumes-attach") {
		return errors.New("the cloud refuses")
	}
	return b.Provider.DetachVolume(ctx, attachment)
}

func (b *broken) DeleteVolume(ctx context.Context, cluster, volumeID string) error {
	if b.refuse(volumeID, "volumes-delete") {
		return errors.New("the cloud refuses")
	}
	return b.Provider.DeleteVolume(ctx, cluster, volumeID)
}

func (b *broken) ExpandVolume(context.Context, string, cloudprovider.VolumeExpansion) (int64, error) {
	return 0, errors.New("the cloud refuses")
}
