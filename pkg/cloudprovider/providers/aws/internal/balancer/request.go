package balancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

const bothProtocols = "TCP_UDP"

// request is what a Service asks for. Making one checks all that needs no cloud, and
// adds what is wrong to the findings of the annotations.
type request struct {
	owner
	annotation.Reading
	config config.Balancers

	ports []port
	// ranges are those that the user gave. None means everyone.
	ranges []netip.Prefix
	// wantsIPv6 and needsIPv6 follow the Service's families and its policy for them.
	wantsIPv6, needsIPv6, ipv6Only bool
	probe                          annotation.Probe
}

// port is one port of the balancer.
type port struct {
	number, nodePort int32
	name             string
	// protocol is TCP, UDP or bothProtocols.
	protocol string
}

// transports are the protocols as security group rules name them.
func (p port) transports() []string { return strings.Split(strings.ToLower(p.protocol), "_") }

func newRequest(o owner, settings config.Balancers, service *v1.Service) *request {
	r := &request{owner: o, Reading: annotation.Read(service.Annotations), config: settings}
	if r.HandedOff {
		return r
	}
	spec := &service.Spec
	if spec.SessionAffinity != "" && spec.SessionAffinity != v1.ServiceAffinityNone {
		r.fail("spec.sessionAffinity is %s, which AWS balancers cannot honour: set it to None", spec.SessionAffinity)
	}
	if spec.LoadBalancerIP != "" {
		r.fail("spec.loadBalancerIP cannot be honoured: remove it, and for fixed addresses use a network balancer with %seip-allocations", annotation.Prefix)
	}
	r.wantsIPv6 = slices.Contains(spec.IPFamilies, v1.IPv6Protocol)
	r.ipv6Only = r.wantsIPv6 && !slices.Contains(spec.IPFamilies, v1.IPv4Protocol)
	r.needsIPv6 = r.ipv6Only || r.wantsIPv6 && ptr.Deref(spec.IPFamilyPolicy, "") == v1.IPFamilyPolicyRequireDualStack
	r.readPorts(spec.Ports)
	r.readRanges(service)
	if len(r.ports) > 0 {
		r.checkTLS()
		r.chooseProbe(spec)
	}
	return r
}

func (r *request) fail(format string, args ...any) {
	r.Errors = append(r.Errors, fmt.Sprintf(format, args...))
}

func (r *request) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *request) readPorts(ports []v1.ServicePort) {
	for _, p := range ports {
		protocol := string(cmp.Or(p.Protocol, v1.ProtocolTCP))
		twin := slices.IndexFunc(r.ports, func(other port) bool { return other.number == p.Port })
		switch {
		case protocol != "TCP" && protocol != "UDP":
			r.fail("port %d is %s, which no AWS balancer carries: move it to another Service", p.Port, protocol)
		case protocol == "UDP" && r.Kind == annotation.Classic:
			r.fail("port %d is UDP, which a classic balancer does not carry: set %stype to nlb on a new Service", p.Port, annotation.Prefix)
		case p.NodePort == 0:
			r.warn("port %d has no node port and is left out: set spec.allocateLoadBalancerNodePorts to true", p.Port)
		case twin < 0:
			r.ports = append(r.ports, port{number: p.Port, nodePort: p.NodePort, name: p.Name, protocol: protocol})
		case r.ports[twin].nodePort != p.NodePort:
			r.fail("port %d has the node ports %d and %d, and a balancer can use only one: give TCP and UDP the same nodePort", p.Port, r.ports[twin].nodePort, p.NodePort)
		default:
			r.ports[twin].protocol = bothProtocols
			if protocol == "TCP" {
				r.ports[twin].name = p.Name
			}
		}
	}
	if len(r.ports) == 0 && len(r.Errors) == 0 {
		r.fail("spec.ports has no port with a node port: add one")
	}
	if r.hasUDP() && r.TargetGroupAttributes[annotation.PreserveClientIP] == "false" {
		r.fail("%starget-group-attributes sets %s to false, which UDP ports do not allow: remove it", annotation.Prefix, annotation.PreserveClientIP)
	}
}

func (r *request) hasUDP() bool {
	return slices.ContainsFunc(r.ports, func(p port) bool { return p.protocol != "TCP" })
}

func (r *request) readRanges(service *v1.Service) {
	field, texts := "spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges
	switch text, annotated := service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey]; {
	case len(texts) > 0 || !annotated:
	case strings.TrimSpace(text) == "":
		// A template that was given no ranges leaves it so.
		r.Report(setting.Doubt, "%s is empty, which lets everyone in: give ranges, or remove the annotation", v1.AnnotationLoadBalancerSourceRangesKey)
	default:
		field, texts = v1.AnnotationLoadBalancerSourceRangesKey, strings.Split(strings.TrimSpace(text), ",")
	}
	for i, text := range texts {
		if parsed, err := netip.ParsePrefix(strings.TrimSpace(text)); err != nil {
			r.fail("item %d of %s is not a range such as 203.0.113.0/24", i+1, field)
		} else if !slices.Contains(r.ranges, parsed.Masked()) {
			r.ranges = append(r.ranges, parsed.Masked())
		}
	}
}

// sources are the ranges that may connect.
func (r *request) sources(withIPv6 bool) (cidrs []string) {
	ranges := r.ranges
	if len(ranges) == 0 {
		ranges = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	for _, source := range ranges {
		if withIPv6 || source.Addr().Is4() {
			cidrs = append(cidrs, source.String())
		}
	}
	return cidrs
}

func (p port) goesBy(item string) bool {
	return item == strconv.Itoa(int(p.number)) || item == p.name && item != ""
}

func endsTLS(s *annotation.Settings, p port) bool {
	return s.Certificate != "" && p.protocol != "UDP" && (len(s.TLSPorts) == 0 || slices.ContainsFunc(s.TLSPorts, p.goesBy))
}

func (r *request) checkTLS() {
	for _, item := range r.TLSPorts {
		if r.Certificate != "" && !slices.ContainsFunc(r.ports, func(p port) bool { return p.goesBy(item) }) {
			r.warn("%sssl-ports names %.40q, which is no port of the Service: correct or remove it", annotation.Prefix, item)
		}
	}
	for _, p := range r.ports {
		if p.protocol == bothProtocols && endsTLS(&r.Settings, p) {
			r.fail("port %d carries UDP too, so the balancer cannot end TLS on it: leave it out of %sssl-ports", p.number, annotation.Prefix)
		}
	}
}
