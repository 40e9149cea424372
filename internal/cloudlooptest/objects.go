package cloudlooptest

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

// Zone is that of the instances that AddNode makes.
const Zone = "zone-a"

// NodeOption changes a Node.
type NodeOption func(*v1.Node)

// Uninitialized is a Node as a kubelet registers it.
func Uninitialized(node *v1.Node) {
	node.Spec.ProviderID = ""
	delete(node.Labels, v1.LabelTopologyZone)
	node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule})
}

// Ready sets the Ready condition, and drops the others.
func Ready(status v1.ConditionStatus) NodeOption {
	return func(node *v1.Node) {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: status}}
	}
}

// WithProviderID sets the provider ID.
func WithProviderID(id string) NodeOption { return func(node *v1.Node) { node.Spec.ProviderID = id } }

// WithLabel sets a label.
func WithLabel(key, value string) NodeOption {
	return func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, key, value) }
}

// WithAnnotation sets an annotation.
func WithAnnotation(key, value string) NodeOption {
	return func(node *v1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value) }
}

// WithPodCIDRs sets the pod ranges.
func WithPodCIDRs(cidrs ...string) NodeOption {
	return func(node *v1.Node) { node.Spec.PodCIDR, node.Spec.PodCIDRs = cidrs[0], cidrs }
}

// ProviderID is the one that the local provider gives an instance.
func ProviderID(instance cloudapi.Instance) string {
	return "local://" + instance.Zone + "/" + instance.ID
}

// AddNode makes an instance and its Node, which is initialised and Ready.
func (s *Scene) AddNode(name string, options ...NodeOption) cloudapi.Instance {
	s.t.Helper()
	return s.AddNodeIn(Zone, name, options...)
}

// AddNodeIn is AddNode in another zone.
func (s *Scene) AddNodeIn(zone, name string, options ...NodeOption) cloudapi.Instance {
	s.t.Helper()
	instance := s.Cloud.AddInstance(s.t, name, zone)
	s.Register(name, append([]NodeOption{WithProviderID(ProviderID(instance)), WithLabel(v1.LabelTopologyZone, zone)}, options...)...)
	return instance
}

// Register makes a Ready Node, and no instance.
func (s *Scene) Register(name string, options ...NodeOption) {
	s.t.Helper()
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	Ready(v1.ConditionTrue)(node)
	for _, option := range options {
		option(node)
	}
	looptest.Must(s.Client.CoreV1().Nodes().Create(s.t.Context(), node, metav1.CreateOptions{}))(s.t)
}

// OrNil turns the result of a get into the object, or nil if there is none.
func OrNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// Node returns nil if there is none.
func (s *Scene) Node(name string) *v1.Node {
	s.t.Helper()
	return looptest.Must(OrNil(s.Client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{})))(s.t)
}

// NodeNames are sorted.
func (s *Scene) NodeNames() (names []string) {
	s.t.Helper()
	for _, node := range looptest.Must(s.Client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{}))(s.t).Items {
		names = append(names, node.Name)
	}
	return names
}

// HasTaint is a check for Eventually.
func (s *Scene) HasTaint(name, key string, want bool) func() error {
	return func() error {
		node := s.Node(name)
		if node == nil || slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key }) != want {
			return fmt.Errorf("the Node is %v", node)
		}
		return nil
	}
}

// EditNode changes a Node's metadata or spec.
func (s *Scene) EditNode(name string, change NodeOption) {
	s.t.Helper()
	s.retry(func() error {
		node := s.Node(name)
		change(node)
		_, err := s.Client.CoreV1().Nodes().Update(s.t.Context(), node, metav1.UpdateOptions{})
		return err
	})
}

// EditNodeStatus changes a Node's status.
func (s *Scene) EditNodeStatus(name string, change NodeOption) {
	s.t.Helper()
	s.retry(func() error {
		node := s.Node(name)
		change(node)
		_, err := s.Client.CoreV1().Nodes().UpdateStatus(s.t.Context(), node, metav1.UpdateOptions{})
		return err
	})
}

// DeleteNode deletes a Node and leaves its instance.
func (s *Scene) DeleteNode(name string) {
	s.t.Helper()
	s.Check(s.Client.CoreV1().Nodes().Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

// AddService makes a LoadBalancer Service in the default namespace.
func (s *Scene) AddService(name string, changes ...func(*v1.Service)) *v1.Service {
	s.t.Helper()
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Name: "web", Port: 18080}}},
	}
	for _, change := range changes {
		change(service)
	}
	return looptest.Must(s.Client.CoreV1().Services(metav1.NamespaceDefault).Create(s.t.Context(), service, metav1.CreateOptions{}))(s.t)
}

// Service returns nil if there is none.
func (s *Scene) Service(name string) *v1.Service {
	s.t.Helper()
	return looptest.Must(OrNil(s.Client.CoreV1().Services(metav1.NamespaceDefault).Get(s.t.Context(), name, metav1.GetOptions{})))(s.t)
}

// EditService changes a Service's metadata or spec.
func (s *Scene) EditService(name string, change func(*v1.Service)) {
	s.t.Helper()
	s.retry(func() error {
		service := s.Service(name)
		change(service)
		_, err := s.Client.CoreV1().Services(service.Namespace).Update(s.t.Context(), service, metav1.UpdateOptions{})
		return err
	})
}

// DeleteService does not wait for the finalizer.
func (s *Scene) DeleteService(name string) {
	s.t.Helper()
	s.Check(s.Client.CoreV1().Services(metav1.NamespaceDefault).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

// Balancers are all in the cloud.
func (s *Scene) Balancers() []cloudapi.Balancer {
	s.t.Helper()
	return looptest.Must(s.Cloud.Admin.ListBalancers(s.t.Context()))(s.t)
}

// Serves is a check for Eventually: the Service shows the address of a balancer of
// its own, and says that it is ready.
func (s *Scene) Serves(name string) func() error {
	return func() error {
		service := s.Service(name)
		balancer, err := s.Cloud.Admin.GetBalancer(s.t.Context(), "svc-"+string(service.UID))
		if err != nil {
			return err
		}
		if status := service.Status; len(status.LoadBalancer.Ingress) != 1 || status.LoadBalancer.Ingress[0].IP != balancer.Address.String() ||
			len(status.Conditions) != 1 || status.Conditions[0].Status != metav1.ConditionTrue {
			return fmt.Errorf("the balancer is at %s, and the status is %+v", balancer.Address, status)
		}
		return nil
	}
}

// Disks are all in the cloud.
func (s *Scene) Disks() []cloudapi.Disk {
	s.t.Helper()
	return looptest.Must(s.Cloud.Admin.ListDisks(s.t.Context()))(s.t)
}

// Check fails the test on an error.
func (s *Scene) Check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Scene) retry(write func() error) {
	s.t.Helper()
	s.Check(retry.RetryOnConflict(retry.DefaultBackoff, write))
}
