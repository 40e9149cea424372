package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	awstest.Main(m)
}

// The names of webService's resources, worked out apart from the code under test.
const (
	webUID         = "3f2b8c1e-9a4d-4e6f-b7c0-1d2e3f4a5b6c"
	webBalancer    = "a3f2b8c1e9a4d4e6fb7c01d2e3f4a5b6"
	webTargetGroup = "k8s-ingressn-webfront-3333db8816"
	webClassicSG   = "k8s-elb-" + webBalancer
	webNetworkSG   = "k8s-ingressn-webfront-d1ee811a04"

	clusterName = "kubernetes"
	managed     = "NLBSecurityGroupMode = Managed"
)

type edit = func(*v1.Service)

func webService(edits ...edit) *v1.Service {
	return edited(&v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ingress-nginx", Name: "web-front", UID: webUID},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports: []v1.ServicePort{{Name: "https", Protocol: v1.ProtocolTCP, Port: 443, NodePort: 31443}},
		},
	}, edits...)
}

func edited(service *v1.Service, edits ...edit) *v1.Service {
	service = service.DeepCopy()
	for _, apply := range edits {
		apply(service)
	}
	return service
}

// annotate takes keys and values in turn. A key with no slash gets the provider's prefix.
func annotate(pairs ...string) edit {
	return func(service *v1.Service) {
		for pair := range slices.Chunk(pairs, 2) {
			key := pair[0]
			if !strings.Contains(key, "/") {
				key = annotation.Prefix + key
			}
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, pair[1])
		}
	}
}

func classic(*v1.Service)     {}
func nlb(service *v1.Service) { annotate("type", "nlb")(service) }

func optIn(service *v1.Service) { annotate(annotation.ApplyAll, "true")(service) }

func local(service *v1.Service) {
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
}

func withPort(protocol v1.Protocol, port, nodePort int32) edit {
	return func(service *v1.Service) {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{Name: fmt.Sprint("p", port), Protocol: protocol, Port: port, NodePort: nodePort})
	}
}

func onPort(port, nodePort int32) edit {
	return func(service *v1.Service) { service.Spec.Ports[0].Port, service.Spec.Ports[0].NodePort = port, nodePort }
}

func from(ranges ...string) edit {
	return func(service *v1.Service) { service.Spec.LoadBalancerSourceRanges = ranges }
}

func dualStack(policy v1.IPFamilyPolicy) edit {
	return func(service *v1.Service) {
		service.Spec.IPFamilies, service.Spec.IPFamilyPolicy = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}, &policy
	}
}

// numbered makes the Service one of many.
func numbered(n int) edit {
	return func(service *v1.Service) {
		service.Name, service.UID = fmt.Sprint("s", n), types.UID(fmt.Sprintf("%08d-0000-4000-8000-000000000000", n))
		service.Spec.Ports[0].NodePort = int32(30000 + n)
	}
}

// scene is an account with one Node, and a provider.
type scene struct {
	*awstest.Cloud
	*Balancers
	t     *testing.T
	lines []string
	nodes []*v1.Node
	// aliases stand for ids in a picture.
	aliases map[string]string

	mu      sync.Mutex
	notices []cloudprovider.Notice
}

func newScene(t *testing.T, configLines ...string) *scene {
	return sceneIn(t, awstest.New(t, iam.Service), configLines...)
}

func sceneIn(t *testing.T, cloud *awstest.Cloud, configLines ...string) *scene {
	s := &scene{Cloud: cloud, t: t, aliases: map[string]string{cloud.Subnets[0]: "subnet-a", cloud.Subnets[1]: "subnet-b"}}
	s.addNode()
	s.restart(configLines...)
	return s
}

// forEachKind covers the three ways in which a balancer reaches the Nodes.
func forEachKind(t *testing.T, test func(t *testing.T, s *scene, kind edit)) {
	t.Run("classic", func(t *testing.T) { test(t, newScene(t), classic) })
	t.Run("network", func(t *testing.T) { test(t, newScene(t), nlb) })
	t.Run("network with a group", func(t *testing.T) { test(t, newScene(t, managed), nlb) })
}

// restart forgets all that the provider knew.
func (s *scene) restart(configLines ...string) {
	s.lines = configLines
	a, settings := s.Connect(configLines...)
	a.Cluster.UID = "cluster-uid"
	s.Balancers = New(a, instances.NewDirectory(a), settings)
}

func (s *scene) addNode(edits ...func(*ec2.RunInstancesInput)) *v1.Node {
	instance := s.Launch(1, edits...)[0]
	s.aliases[instance.ID] = fmt.Sprint("node-", len(s.nodes))
	s.nodes = append(s.nodes, instance.Node())
	return instance.Node()
}

func (s *scene) addSubnet(alias string, zone int, tags map[string]string, options ...awstest.SubnetOption) string {
	id := s.AddSubnet(s.Zones[zone], tags, options...)
	s.aliases[id] = alias
	return id
}

func inSubnet(id string) func(*ec2.RunInstancesInput) {
	return func(input *ec2.RunInstancesInput) { input.SubnetId = &id }
}

func inGroups(ids ...string) func(*ec2.RunInstancesInput) {
	return func(input *ec2.RunInstancesInput) { input.SecurityGroupIds = ids }
}

// listen starts the list of notices again.
func (s *scene) listen() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices = nil
	return cloudprovider.WithNotices(s.t.Context(), func(n cloudprovider.Notice) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = append(s.notices, n)
	})
}

func (s *scene) try(service *v1.Service) error {
	return errOf(s.EnsureLoadBalancer(s.listen(), clusterName, service, s.nodes))
}

func (s *scene) ensure(service *v1.Service) (hostname string) {
	s.t.Helper()
	status, err := s.EnsureLoadBalancer(s.listen(), clusterName, service, s.nodes)
	s.check(err)
	return status.Ingress[0].Hostname
}

// settle also checks that nothing is left to do afterwards.
func (s *scene) settle(service *v1.Service) (hostname string) {
	s.t.Helper()
	hostname = s.ensure(service)
	if left := s.plan(service); len(left) > 0 {
		s.t.Errorf("changes are left after a sync: %v", left)
	}
	return hostname
}

func (s *scene) plan(service *v1.Service) []cloudprovider.Change {
	s.t.Helper()
	changes, err := s.PlanLoadBalancer(s.listen(), clusterName, service, s.nodes)
	s.check(err)
	return changes
}

func (s *scene) update(service *v1.Service) {
	s.t.Helper()
	s.check(s.UpdateLoadBalancer(s.listen(), clusterName, service, s.nodes))
}

// tryDelete passes only what is known of a Service that has lost its spec.
func (s *scene) tryDelete(service *v1.Service) error {
	bare := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name, UID: service.UID}}
	return s.EnsureLoadBalancerDeleted(s.t.Context(), clusterName, bare)
}

func (s *scene) delete(service *v1.Service) {
	s.t.Helper()
	s.check(s.tryDelete(service))
}

func (s *scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// writes returns those that act makes.
func (s *scene) writes(act func()) []string {
	s.TakeCalls()
	act()
	return awstest.Writes(s.TakeCalls())
}

func (s *scene) wantNoWrites(act func()) {
	s.t.Helper()
	if writes := s.writes(act); len(writes) > 0 {
		s.t.Errorf("it wrote: %v", writes)
	}
}

// wantRefusal wants an error that only the user can mend, and no write.
func (s *scene) wantRefusal(service *v1.Service, phrases ...string) {
	s.t.Helper()
	s.wantNoWrites(func() {
		s.t.Helper()
		if err := s.try(service); !errors.Is(err, cloudprovider.ErrInvalidRequest) || !saysAll(err.Error(), phrases) {
			s.t.Errorf("got %v, want a refusal that says %q", err, phrases)
		}
	})
}

func saysAll(text string, phrases []string) bool {
	return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) })
}

func (s *scene) wantNotice(refused bool, phrases ...string) {
	s.t.Helper()
	if !slices.ContainsFunc(s.notices, func(n cloudprovider.Notice) bool { return n.Refused == refused && saysAll(n.Message, phrases) }) {
		s.t.Errorf("no notice with refused=%v says %q: %+v", refused, phrases, s.notices)
	}
}

func (s *scene) wantNoNotice() {
	s.t.Helper()
	if len(s.notices) > 0 {
		s.t.Errorf("notices: %+v", s.notices)
	}
}

func must[T any](value T, err error) func(*scene) T {
	return func(s *scene) T {
		s.t.Helper()
		s.check(err)
		return value
	}
}
