package local

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// kubeProxyHealthPort answers for a node as a whole, whatever the Service's pods do.
const kubeProxyHealthPort = 10256

func balancerName(service *v1.Service) string {
	return "svc-" + string(service.UID)
}

func balancerOwner(clusterID string, service *v1.Service) cloudapi.Tags {
	return cloudapi.Tags{clusterTag: clusterID, serviceUIDTag: string(service.UID)}
}

// decideBalancer returns the balancer that a Service should have, and the changes
// that lead there from the observed one, which may be nil.
func decideBalancer(clusterID, clusterUID string, service *v1.Service, nodes []*v1.Node, observed *cloudapi.Balancer) (*cloudapi.Balancer, []change, error) {
	name, tags := balancerName(service), balancerOwner(clusterID, service)
	if observed != nil && !observed.Tags.Contain(tags) {
		return nil, nil, invalid("balancer %s exists but lacks the tags of this cluster and Service; check clusterID in the cloud config", name)
	}
	sources, err := sourceRangesOf(service)
	refusals := unsupported(service, observed)
	if err != nil {
		refusals = append(refusals, err.Error())
	}
	if len(refusals) > 0 {
		return nil, nil, invalid("%s", strings.Join(refusals, "; "))
	}

	tags[serviceTag] = service.Namespace + "/" + service.Name
	markCluster(tags, clusterUID)
	wanted := &cloudapi.Balancer{BalancerSpec: cloudapi.BalancerSpec{
		Name: name,
		Tags: tags,
		BalancerConfig: cloudapi.BalancerConfig{
			Listeners:       listenersOf(service),
			SourceRanges:    sources,
			AffinitySeconds: affinityOf(service),
			HealthCheck:     healthCheckOf(service),
		},
		Backends: backendsOf(nodes),
	}}
	if observed == nil {
		return wanted, []change{createBalancer{wanted}}, nil
	}
	wanted.Address = observed.Address
	// Backends go first, so that a port that is refused does not hold them up.
	changes := decideBackends(wanted.Backends, observed)
	if len(differences(observed.BalancerConfig, wanted.BalancerConfig)) > 0 {
		changes = append(changes, configureBalancer{name: name, old: observed.BalancerConfig, config: wanted.BalancerConfig})
	}
	return wanted, changes, nil
}

func decideBackends(wanted []string, observed *cloudapi.Balancer) []change {
	if slices.Equal(wanted, observed.Backends) {
		return nil
	}
	return []change{setBackends{name: observed.Name, old: observed.Backends, backends: wanted}}
}

// unsupported names all that the Service asks for and the cloud cannot do.
func unsupported(service *v1.Service, observed *cloudapi.Balancer) []string {
	var refusals []string
	spec := &service.Spec
	for i, port := range spec.Ports {
		if port.Protocol == v1.ProtocolSCTP {
			refusals = append(refusals, fmt.Sprintf("spec.ports[%d]: port %d is SCTP, which the local cloud cannot forward; use TCP or UDP", i, port.Port))
		}
		if port.NodePort == 0 {
			refusals = append(refusals, fmt.Sprintf("spec.ports[%d]: port %d has no node port to forward to; set spec.allocateLoadBalancerNodePorts to true", i, port.Port))
		}
	}
	if slices.Contains(spec.IPFamilies, v1.IPv6Protocol) {
		if !slices.Contains(spec.IPFamilies, v1.IPv4Protocol) {
			refusals = append(refusals, "spec.ipFamilies: the local cloud has no IPv6 balancers; add IPv4")
		} else if spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy == v1.IPFamilyPolicyRequireDualStack {
			refusals = append(refusals, "spec.ipFamilyPolicy: the local cloud has no IPv6 balancers; use PreferDualStack")
		}
	}
	if spec.LoadBalancerIP != "" && (observed == nil || observed.Address.String() != spec.LoadBalancerIP) {
		refusals = append(refusals, "spec.loadBalancerIP: the local cloud chooses a balancer's address itself; remove the field")
	}
	return refusals
}

func listenersOf(service *v1.Service) []cloudapi.Listener {
	var listeners []cloudapi.Listener
	for _, port := range service.Spec.Ports {
		listeners = append(listeners, cloudapi.Listener{
			Protocol:    cloudapi.Protocol(cmp.Or(port.Protocol, v1.ProtocolTCP)),
			Port:        uint16(port.Port),
			BackendPort: uint16(port.NodePort),
		})
	}
	slices.SortFunc(listeners, func(a, b cloudapi.Listener) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	return listeners
}

// sourceRangesOf keeps IPv6 ranges, which match no client. Dropping them could
// leave an empty list, and that lets everyone in.
func sourceRangesOf(service *v1.Service) ([]netip.Prefix, error) {
	networks, err := servicehelpers.GetLoadBalancerSourceRanges(service)
	if err != nil || servicehelpers.IsAllowAll(networks) {
		return nil, err
	}
	var sources []netip.Prefix
	for _, network := range networks.StringSlice() {
		source, err := netip.ParsePrefix(network)
		if err != nil {
			return nil, fmt.Errorf("spec.loadBalancerSourceRanges: %w", err)
		}
		sources = append(sources, source)
	}
	slices.SortFunc(sources, netip.Prefix.Compare)
	return sources, nil
}

func affinityOf(service *v1.Service) int32 {
	if service.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return 0
	}
	if config := service.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil && config.ClientIP.TimeoutSeconds != nil {
		return *config.ClientIP.TimeoutSeconds
	}
	return v1.DefaultClientIPServiceAffinitySeconds
}

func healthCheckOf(service *v1.Service) cloudapi.HealthCheck {
	if path, port := servicehelpers.GetServiceHealthCheckPathPort(service); port != 0 {
		return cloudapi.HealthCheck{Port: uint16(port), Path: path}
	}
	return cloudapi.HealthCheck{Port: kubeProxyHealthPort, Path: "/healthz"}
}

// backendsOf reads provider IDs and asks the cloud nothing, so no bad answer can
// empty a balancer. It passes over another cloud's Nodes, and those that have no
// ID yet: the loop calls again when one gets it.
func backendsOf(nodes []*v1.Node) []string {
	var ids []string
	for _, node := range nodes {
		if id, err := parseProviderID(node.Spec.ProviderID); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
