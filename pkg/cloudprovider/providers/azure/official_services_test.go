//go:build official

package azure

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// add makes a Service with port 80, unless the change says otherwise. It takes annotations and
// their values in turn, and returns the name.
func (p *pair) add(name string, change func(*v1.ServiceSpec), annotations ...string) string {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	if change != nil {
		change(&service.Spec)
	}
	for entry := range slices.Chunk(annotations, 2) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, p.AnnotationPrefix+entry[0], entry[1])
	}
	return p.Services.Create(service).Name
}

func onPort(port int32) func(*v1.ServiceSpec) {
	return func(spec *v1.ServiceSpec) { spec.Ports[0].Port = port }
}

func withThreePorts(spec *v1.ServiceSpec) {
	spec.Ports = []v1.ServicePort{{Name: "http", Port: 80}, {Name: "https", Port: 443}, {Name: "dns", Port: 53, Protocol: v1.ProtocolUDP}}
}

const internalKey = "azure-load-balancer-internal"

// addAssortment makes one Service of each common kind, and returns their names. These end in the
// number, which keeps the assortment's addresses apart from another's.
func (p *pair) addAssortment(number int, dualStack bool) []string {
	named := func(kind string) string { return fmt.Sprint(kind, number) }
	own := p.cloud.Seed(p.cloud.Group.Network("publicIPAddresses", named("own")), `{}`).Name()
	names := []string{
		p.add(named("web"), nil),
		p.add(named("db"), onPort(5432), internalKey, "true"),
		p.add(named("local"), func(spec *v1.ServiceSpec) {
			withThreePorts(spec)
			spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		}),
		p.add(named("guarded"), func(spec *v1.ServiceSpec) {
			spec.LoadBalancerSourceRanges = []string{"203.0.113.128/25", "203.0.113.0/25", "192.0.2.0/24"}
		}, "azure-deny-all-except-load-balancer-source-ranges", "true"),
		p.add(named("tagged"), withThreePorts, "azure-allowed-service-tags", "AzureCloud,AzureFrontDoor.Backend", "azure-allowed-ip-ranges", "192.0.2.0/24",
			"azure-additional-public-ips", fmt.Sprint("198.51.100.", number), "port_443_no_probe_rule", "true"),
		p.add(named("tuned"), func(spec *v1.ServiceSpec) { spec.SessionAffinity = v1.ServiceAffinityClientIP },
			"azure-dns-label-name", named("shop"), "azure-pip-tags", "team=shop", "azure-load-balancer-tcp-idle-timeout", "30", "azure-load-balancer-disable-tcp-reset", "true",
			"azure-load-balancer-health-probe-protocol", "http", "azure-load-balancer-health-probe-request-path", "/healthz", "azure-load-balancer-health-probe-interval", "10"),
		p.add(named("appliance"), withThreePorts, internalKey, "true", "azure-load-balancer-internal-subnet", p.cloud.Subnet.Name(),
			"azure-load-balancer-ipv4", fmt.Sprint("10.224.9.", number), "azure-load-balancer-enable-high-availability-ports", "true"),
		p.add(named("direct"), nil, "azure-disable-load-balancer-floating-ip", "true"),
		p.add(named("mail"), onPort(25), "azure-pip-name", own),
		p.add(named("imap"), onPort(993), "azure-pip-name", own),
	}
	if dualStack {
		both := func(spec *v1.ServiceSpec) { spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack) }
		names = append(names, p.add(named("dual"), both), p.add(named("dual-db"), both, internalKey, "true"),
			p.add(named("six"), func(spec *v1.ServiceSpec) { spec.IPFamilies = []v1.IPFamily{v1.IPv6Protocol} }))
	}
	p.Eventually(named("web")+" has an address to share", func() error {
		if len(p.Services.Get(named("web")).Status.LoadBalancer.Ingress) == 0 {
			return fmt.Errorf("its events are %v", p.Events(named("web")))
		}
		return nil
	})
	return append(names, p.add(named("lodger"), onPort(8080), "azure-load-balancer-ipv4", p.address(named("web"))))
}
