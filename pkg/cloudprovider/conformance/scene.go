package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// scene is one cluster during one check. It plays the manager and the API server.
type scene struct {
	Cloud
	*gate
	ctx    context.Context
	uid    types.UID
	client kubernetes.Interface
	// podBlock is the third byte of the first Node's pod range.
	podBlock int

	machines         []*v1.Node
	services, claims int
	// statuses has, by a Service's UID, the last v1.LoadBalancerStatus that the provider gave.
	statuses sync.Map

	// These last until the next restart.
	provider  upstream.Interface
	informers informers.SharedInformerFactory
	kill      context.CancelFunc
}

func newScene(ctx context.Context, cloud Cloud) *scene {
	s := &scene{Cloud: cloud, gate: new(gate), ctx: ctx, uid: uuid.NewUUID(), client: fake.NewSimpleClientset()}
	if s.Intercept != nil {
		s.Intercept(s.decide)
	}
	s.restart()
	return s
}

// nextDoor starts the Neighbour, whose Services and claims have the same names as this cluster's.
func (s *scene) nextDoor() *scene {
	cloud, theirs := s.Cloud, s.Neighbour()
	if lacking := theirs.lacks("NewProvider", "AddMachine"); lacking != "" {
		failf("the result of Cloud.Neighbour lacks %s", lacking)
	}
	cloud.NewProvider, cloud.AddMachine, cloud.ClusterName = theirs.NewProvider, theirs.AddMachine, cmp.Or(theirs.ClusterName, "neighbour")
	other := &scene{Cloud: cloud, gate: s.gate, ctx: s.ctx, uid: uuid.NewUUID(), client: fake.NewSimpleClientset(), podBlock: 128}
	other.restart()
	return other
}

// restart replaces the provider with a new one, in the order in which the manager starts it.
func (s *scene) restart() {
	if s.kill != nil {
		s.kill()
	}
	life, kill := context.WithCancel(s.ctx)
	s.kill, s.informers = kill, informers.NewSharedInformerFactory(s.client, 0)
	provider, err := s.NewProvider()
	if err != nil || provider == nil {
		failf("NewProvider returned no provider: %v", err)
	}
	s.provider = provider
	s.must(call{name: "Initialize", do: func(context.Context) (any, error) {
		if inventory, ok := provider.(cloudprovider.Inventory); ok {
			inventory.SetClusterUID(s.uid)
		}
		provider.Initialize(clientBuilder{s.client}, life.Done())
		if user, ok := provider.(upstream.InformerUser); ok {
			user.SetInformers(s.informers)
		}
		return nil, nil
	}})
	nodes, services := s.informers.Core().V1().Nodes().Informer(), s.informers.Core().V1().Services().Informer()
	s.informers.Start(life.Done())
	s.await(func() bool { return nodes.HasSynced() && services.HasSynced() })
	s.informers.WaitForCacheSync(life.Done())
}

// await waits for the provider's caches.
func (s *scene) await(done func() bool) {
	mustKeep(wait.PollUntilContextTimeout(s.ctx, time.Millisecond, s.Timeout, true, func(context.Context) (bool, error) { return done(), nil }))
}

func mustKeep(err error) {
	if err != nil {
		failf("the kit's fake cluster failed: %v", err)
	}
}

// nodes returns copies of the first so many Nodes, whose machines it adds if need be.
func (s *scene) nodes(count int) []*v1.Node {
	for i := len(s.machines); i < count; i++ {
		node := s.AddMachine(fmt.Sprintf("%s-node-%d", s.ClusterName, i)).DeepCopy()
		if node == nil || node.Name == "" || node.Spec.ProviderID == "" {
			failf("Cloud.AddMachine must return a Node with a name and a provider ID")
		}
		node.UID, node.CreationTimestamp = uuid.NewUUID(), metav1.Now()
		node.Spec.PodCIDR = cmp.Or(node.Spec.PodCIDR, fmt.Sprintf("10.244.%d.0/24", s.podBlock+i))
		if len(node.Spec.PodCIDRs) == 0 {
			node.Spec.PodCIDRs = []string{node.Spec.PodCIDR}
		}
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		s.machines = append(s.machines, node)
		s.join(node)
	}
	nodes := slices.Clone(s.machines[:count])
	for i, node := range nodes {
		nodes[i] = node.DeepCopy()
	}
	return nodes
}

// node returns a copy of one Node, counting from zero.
func (s *scene) node(i int) *v1.Node { return s.nodes(i + 1)[i] }

func (s *scene) join(node *v1.Node) {
	_, err := s.client.CoreV1().Nodes().Create(s.ctx, node, metav1.CreateOptions{})
	mustKeep(err)
	s.await(func() bool { return s.cached(node) != nil })
}

// stop stops a machine, whose Node then ceases to be Ready.
func (s *scene) stop(i int) {
	s.StopMachine(s.node(i))
	s.loseTouch(i)
}

// terminate deletes a machine, and not its Node.
func (s *scene) terminate(i int) {
	s.DeleteMachine(s.node(i))
	s.loseTouch(i)
}

func (s *scene) loseTouch(i int) {
	s.machines[i].Status.Conditions[0].Status = v1.ConditionUnknown
	s.update(s.machines[i])
}

func (s *scene) update(node *v1.Node) {
	_, err := s.client.CoreV1().Nodes().Update(s.ctx, node, metav1.UpdateOptions{})
	mustKeep(err)
	s.await(func() bool {
		cached := s.cached(node)
		return cached != nil && text([]any{cached.Spec, cached.Status}) == text([]any{node.Spec, node.Status})
	})
}

// leave deletes a Node, and not its machine.
func (s *scene) leave(node *v1.Node) {
	mustKeep(s.client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
	s.await(func() bool { return s.cached(node) == nil })
}

func (s *scene) cached(node *v1.Node) *v1.Node {
	cached, _ := s.informers.Core().V1().Nodes().Lister().Get(node.Name) // The only error is "not found".
	return cached
}

// clientBuilder gives a provider the fake client under any name.
type clientBuilder struct{ client kubernetes.Interface }

func (b clientBuilder) Client(string) (kubernetes.Interface, error) { return b.client, nil }
func (b clientBuilder) ClientOrDie(string) kubernetes.Interface     { return b.client }
func (b clientBuilder) Config(name string) (*rest.Config, error)    { return b.ConfigOrDie(name), nil }

// ConfigOrDie lets a provider build clients of its own, which reach nothing.
func (b clientBuilder) ConfigOrDie(string) *rest.Config {
	return &rest.Config{Host: "http://127.0.0.1", Transport: b}
}

func (clientBuilder) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the conformance kit has no API server: use the client builder's Client")
}
