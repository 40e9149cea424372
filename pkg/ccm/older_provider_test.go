package ccm_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/fake"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
)

// The library's own fake knows nothing of this project, and registers as vendors' providers do.
func TestTheLibrarysProviderWorksUnchangedOnTheOlderInterfaces(t *testing.T) {
	s := clt.New(t)
	name := "fake-" + string(uuid.NewUUID())
	upstream.RegisterCloudProvider(name, func(io.Reader) (upstream.Interface, error) {
		return &fake.Cloud{
			Provider:      "fake",
			ExtID:         map[types.NodeName]string{"a": "i-a"},
			InstanceTypes: map[types.NodeName]string{"fake://i-a": "large"},
			Addresses:     []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.1"}},
			Zone:          upstream.Zone{FailureDomain: "z", Region: "r"},
			ExternalIP:    net.ParseIP("192.0.2.1"),
			RouteMap:      map[string]*fake.Route{},
			// Every instance exists, and is stopped.
			ExistsByProviderID: true, NodeShutdown: true,
		}, nil
	})
	s.Register("a", clt.Uninitialized, clt.WithPodCIDRs("10.244.1.0/24"))
	s.AddService("web")
	p := s.Start(func() *cobra.Command { return ccm.NewCommand() }, "--cloud-provider="+name, "--cluster-cidr=10.244.0.0/16", "--node-monitor-period=50ms")
	s.Eventually("the Node is initialised and routed, and the Service has an address", func() error {
		node, ingress := s.Node("a"), s.Service("web").Status.LoadBalancer.Ingress
		return errors.Join(
			s.HasTaint("a", api.TaintExternalCloudProvider, false)(),
			clt.Same([]string{node.Spec.ProviderID, node.Labels[v1.LabelInstanceTypeStable], node.Labels[v1.LabelTopologyZone], node.Labels[v1.LabelTopologyRegion]},
				[]string{"fake://i-a", "large", "z", "r"}),
			clt.Same(node.Status.Addresses, []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.1"}}),
			clt.Same(slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Reason == "RouteCreated" }), true),
			clt.Same(ingress, []v1.LoadBalancerIngress{{IP: "192.0.2.1", IPMode: new(v1.LoadBalancerIPModeVIP), Ports: []v1.PortStatus{{Port: 18080, Protocol: v1.ProtocolTCP}}}}))
	})
	s.EditNodeStatus("a", clt.Ready(v1.ConditionUnknown))
	s.Eventually("the Node is tainted", s.HasTaint("a", api.TaintNodeShutdown, true))
	s.DeleteService("web")
	s.Eventually("the Service goes", func() error { return clt.Same(s.Service("web"), nil) })
	if !strings.Contains(p.Logs(), `controller="cloud-volume-controller" reason="the provider has no volumes"`) {
		t.Errorf("the log does not say that volumes are skipped:\n%s", p.Logs())
	}
}

// byName has the older Instances and little else. It knows machines only by name,
// and uses an account and an informer of its own.
type byName struct {
	upstream.Interface
	machines
	client kubernetes.Interface
	nodes  corelisters.NodeLister
}

type machines struct {
	upstream.Instances
	ids *sync.Map
}

func (p *byName) Initialize(builder upstream.ControllerClientBuilder, _ <-chan struct{}) {
	p.client = builder.ClientOrDie("vendor-cloud-provider")
}

func (p *byName) SetInformers(factory informers.SharedInformerFactory) {
	if p.client != nil {
		p.nodes = factory.Core().V1().Nodes().Lister()
	}
}

func (p *byName) Instances() (upstream.Instances, bool) { return p.machines, p.nodes != nil }

func (m machines) InstanceID(_ context.Context, name types.NodeName) (string, error) {
	if id, ok := m.ids.Load(string(name)); !ok {
		return "", upstream.InstanceNotFound
	} else if id != "" {
		return id.(string), nil
	}
	return "", upstream.NotImplemented
}

func (m machines) NodeAddressesByProviderID(context.Context, string) ([]v1.NodeAddress, error) {
	return nil, upstream.NotImplemented
}

func (m machines) NodeAddresses(_ context.Context, name types.NodeName) ([]v1.NodeAddress, error) {
	return []v1.NodeAddress{{Type: v1.NodeHostName, Address: string(name)}}, nil
}

func (m machines) InstanceShutdownByProviderID(context.Context, string) (bool, error) {
	return true, upstream.NotImplemented
}

func TestAnOlderProviderThatKnowsOnlyNames(t *testing.T) {
	s := clt.New(t)
	library := &fake.Cloud{Provider: "vendor", DisableZones: true, DisableRoutes: true, DisableLoadBalancers: true, ExistsByProviderID: true}
	provider := &byName{Interface: library, machines: machines{Instances: library, ids: &sync.Map{}}}
	provider.ids.Store("with-id", "i-1")
	provider.ids.Store("without-id", "")
	images := []v1.ContainerImage{{Names: []string{"example.com/app:1"}}}
	s.Register("with-id", clt.Uninitialized, func(n *v1.Node) { n.Status.Images = images })
	s.Register("without-id", clt.Uninitialized)
	s.Register("unready", clt.WithProviderID("vendor://i-2"), clt.Ready(v1.ConditionFalse))
	s.Register("gone", clt.Uninitialized, clt.Ready(v1.ConditionFalse))
	s.Start(func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{
			Name:     "vendor",
			New:      func(io.Reader) (upstream.Interface, error) { return provider, nil },
			Accounts: []ccm.Account{{Name: "vendor-cloud-provider", Rules: []rbacv1.PolicyRule{access.Rule("", "configmaps", "list")}}},
		})
	}, "--cloud-provider=vendor", "--node-monitor-period=50ms", "--node-deletion-min-age=0s")

	for name, id := range map[string]string{"with-id": "vendor://i-1", "without-id": ""} {
		s.Eventually("it is initialised", s.HasTaint(name, api.TaintExternalCloudProvider, false))
		s.Check(errors.Join(clt.Same(s.Node(name).Spec.ProviderID, id), clt.Same(s.Node(name).Status.Addresses[0].Address, name)))
	}
	s.Eventually("the Node with no instance goes", func() error { return clt.Same(s.NodeNames(), []string{"unready", "with-id", "without-id"}) })
	s.Check(s.HasTaint("unready", api.TaintNodeShutdown, false)())
	s.Check(clt.Same(looptest.Must(provider.nodes.Get("with-id"))(t).Status.Images, images))
	looptest.Must(provider.client.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{}))(t)
}
