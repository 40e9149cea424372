package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/test/armsim"
)

// scene is a cluster named "kube", whose manager has the least role.
type scene struct {
	*azuretest.Cloud
	*Balancers
	t         *testing.T
	name, uid string
	settings  config.Settings
	// nodes are the cluster's. Those with the label that excludes them are not offered.
	nodes []*v1.Node

	public, internal arm.ID
}

func (s *scene) UID() string       { return s.uid }
func (s *scene) Nodes() []*v1.Node { return slices.Clone(s.nodes) }

func emptyScene(t *testing.T, cloud *azuretest.Cloud) *scene {
	cloud.AllowOnly(Needs)
	cloud.Tune(func(b *armsim.Behaviour) { b.RequireIfMatch = true })
	return &scene{
		Cloud: cloud, t: t, name: "kube", uid: "cluster-1", settings: cloud.Settings,
		public: cloud.Group.Network("loadBalancers", "kube"), internal: cloud.Group.Network("loadBalancers", "kube-internal"),
	}
}

// newScene has one dual-stack VM. It makes the test parallel.
func newScene(t *testing.T, configure ...func(*config.Settings)) *scene {
	t.Parallel()
	s := emptyScene(t, azuretest.Start(t))
	s.join(s.AddVM("vm", azuretest.Spec{IPv6: true}))
	s.restart(configure...)
	return s
}

func byIP(s *config.Settings) { s.Balancers.PoolsByIP = true }

func (s *scene) join(all ...azuretest.Machine) { s.nodes = append(s.nodes, azuretest.Nodes(all...)...) }

func (s *scene) restart(configure ...func(*config.Settings)) {
	for _, change := range configure {
		change(&s.settings)
	}
	s.boot(s.NewClient())
}

func (s *scene) boot(client *arm.Client) {
	s.Balancers = New(client, machines.NewDirectory(client, s.settings), s.settings, s)
}

func (s *scene) offered() []*v1.Node {
	return slices.DeleteFunc(s.Nodes(), func(node *v1.Node) bool { return node.Labels[v1.LabelNodeExcludeBalancers] != "" })
}

var serial atomic.Int32

type option func(*v1.Service)

// service has TCP/80. The node port of port n is 30000+n.
func service(name string, options ...option) *v1.Service {
	made := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(fmt.Sprintf("%08x-1111-2222-3333-444444444444", serial.Add(1)))},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol}},
	}
	return edit(made, append([]option{ports("TCP/80")}, options...)...)
}

func edit(service *v1.Service, options ...option) *v1.Service {
	for _, change := range options {
		change(service)
	}
	return service
}

var prefix = azuretest.Prefix

func ports(all ...string) option {
	return func(service *v1.Service) {
		service.Spec.Ports = nil
		for _, text := range all {
			var port v1.ServicePort
			_, _ = fmt.Sscanf(strings.Replace(text, "/", " ", 1), "%s %d", &port.Protocol, &port.Port)
			port.NodePort = 30000 + port.Port
			service.Spec.Ports = append(service.Spec.Ports, port)
		}
	}
}

// with sets an annotation. A key with no slash gets the prefix, and the value "-" removes it.
func with(key, value string) option {
	if !strings.Contains(key, "/") {
		key = annotation.Prefix + key
	}
	return func(service *v1.Service) {
		if metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value); value == "-" {
			delete(service.Annotations, key)
		}
	}
}

var (
	private      = with("azure-load-balancer-internal", "true")
	noFloatingIP = with("azure-disable-load-balancer-floating-ip", "true")
	denyRest     = with("azure-deny-all-except-load-balancer-source-ranges", "true")
	dualStack    = families(v1.IPv4Protocol, v1.IPv6Protocol)
)

func families(all ...v1.IPFamily) option { return func(s *v1.Service) { s.Spec.IPFamilies = all } }

func from(ranges ...string) option {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func at(address string) option { return func(s *v1.Service) { s.Spec.LoadBalancerIP = address } }

func localPolicy(s *v1.Service) {
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
}

func speaksHTTP(s *v1.Service) { s.Spec.Ports[0].AppProtocol = new("http") }

func address(service *v1.Service) string { return service.Status.LoadBalancer.Ingress[0].IP }

// try stores the status, as the loop does. Refusals among the notices begin with "refused: ".
func (s *scene) try(ctx context.Context, service *v1.Service) (notices string, err error) {
	var mu sync.Mutex
	status, err := s.EnsureLoadBalancer(cloudprovider.WithNotices(ctx, func(n cloudprovider.Notice) {
		mu.Lock()
		defer mu.Unlock()
		notices += map[bool]string{true: "refused: "}[n.Refused] + n.Message + "\n"
	}), s.name, service.DeepCopy(), s.offered())
	if err == nil {
		service.Status.LoadBalancer = *status
	}
	return notices, err
}

// ensure also checks that nothing is left to do.
func (s *scene) ensure(service *v1.Service, options ...option) (notices string) {
	s.t.Helper()
	notices, err := s.try(s.t.Context(), edit(service, options...))
	s.check(err)
	same(s.t, "the plan after a sync", s.planOf(service))
	return notices
}

// create fails on any notice.
func (s *scene) create(name string, options ...option) *v1.Service {
	s.t.Helper()
	made := service(name, options...)
	if notices := s.ensure(made); notices != "" {
		s.t.Errorf("notices: %s", notices)
	}
	return made
}

func (s *scene) planOf(service *v1.Service) (summaries []string) {
	s.t.Helper()
	changes, err := s.PlanLoadBalancer(s.t.Context(), s.name, service, s.offered())
	s.check(err)
	for _, change := range changes {
		summaries = append(summaries, change.Summary)
	}
	return summaries
}

// refuses checks that a sync fails with these phrases, and writes nothing.
func (s *scene) refuses(service *v1.Service, phrases ...string) {
	s.t.Helper()
	s.ResetCalls()
	_, err := s.try(s.t.Context(), service)
	says(s.t, fmt.Sprint(err), phrases...)
	s.WantNoWrites()
}

func (s *scene) remove(services ...*v1.Service) {
	s.t.Helper()
	for _, service := range services {
		s.check(s.EnsureLoadBalancerDeleted(s.t.Context(), s.name, service))
	}
}

func (s *scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) publicIPID(name string) arm.ID { return s.Group.Network("publicIPAddresses", name) }

func (s *scene) usersIP(group arm.ID, name string) (address string) {
	id := s.Seed(group.Network("publicIPAddresses", name), `{"sku":{"name":"Standard"},"tags":{"service":"billing"},"properties":{"publicIPAllocationMethod":"Static"}}`)
	return armsim.Text(s.Read(id), "properties.ipAddress")
}

func (s *scene) pool(balancer arm.ID) []string {
	return s.PoolAddresses(balancer.Child("backendAddressPools", s.name))
}

// line joins the values at the paths. Of a reference it takes the name.
func line(o armsim.Object, paths ...string) string {
	var values []string
	for _, path := range paths {
		if value := armsim.At(o, path); value != nil && fmt.Sprint(value) != "[]" {
			text := fmt.Sprint(value)
			if strings.HasSuffix(path, ".id") {
				text = arm.ID(text).Name()
			}
			values = append(values, text)
		}
	}
	return strings.Join(values, " ")
}

// parts describes each child of a kind by its name and these properties, with P for the Service's prefix.
func (s *scene) parts(id arm.ID, service *v1.Service, kind string, properties ...string) (lines []string) {
	paths := []string{"name"}
	for _, property := range properties {
		paths = append(paths, "properties."+property)
	}
	for _, part := range armsim.Objects(s.Read(id), "properties."+kind) {
		lines = append(lines, strings.ReplaceAll(line(part, paths...), prefix(service), "P"))
	}
	return lines
}

func (s *scene) probes(id arm.ID, service *v1.Service) []string {
	return s.parts(id, service, "probes", "protocol", "port", "requestPath", "intervalInSeconds", "probeThreshold")
}

// openings lists what the security group lets in or shuts out, one destination, port and source at a time.
func (s *scene) openings() (lines []string) {
	all := func(rule armsim.Object, one, many string) (values []any) {
		if values, _ = armsim.At(rule, "properties."+many).([]any); armsim.Text(rule, "properties."+one) != "" {
			values = append(values, armsim.Text(rule, "properties."+one))
		}
		return values
	}
	for _, rule := range armsim.Objects(s.Read(s.SecurityGroup), "properties.securityRules") {
		for _, to := range all(rule, "destinationAddressPrefix", "destinationAddressPrefixes") {
			for _, port := range all(rule, "destinationPortRange", "destinationPortRanges") {
				for _, source := range all(rule, "sourceAddressPrefix", "sourceAddressPrefixes") {
					lines = append(lines, fmt.Sprintf("%s %s/%s from %s", to, line(rule, "properties.access", "properties.protocol"), port, source))
				}
			}
		}
	}
	return lines
}

// same ignores order.
func same(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from: %s", phrase, text)
		}
	}
}
