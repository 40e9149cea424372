package balancer

import (
	"cmp"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// chooseProbe fills the gaps in the annotations with the official defaults. For a classic
// balancer with the Cluster policy it leaves the protocol to setClassicProbe.
func (r *request) chooseProbe(spec *v1.ServiceSpec) {
	classic := r.Kind == annotation.Classic
	given := r.Probe
	fallback := annotation.Probe{Protocol: "TCP", Port: annotation.TrafficPort, Path: "/", Interval: 30, Healthy: 3, Unhealthy: 3}
	switch {
	case spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal && spec.HealthCheckNodePort != 0:
		fallback = annotation.Probe{Protocol: "HTTP", Port: strconv.Itoa(int(spec.HealthCheckNodePort)), Path: "/healthz", Interval: 10, Healthy: 2, Unhealthy: 2}
	case r.config.SharedProbe:
		fallback.Protocol, fallback.Port, fallback.Path = "HTTP", strconv.Itoa(int(r.config.SharedProbePort)), r.config.SharedProbePath
		if !classic && given.Protocol+given.Port+given.Path != "" {
			r.warn("the health check's protocol, port and path annotations are ignored, since ClusterServiceLoadBalancerHealthProbeMode is Shared: remove them")
			given.Protocol, given.Port, given.Path = "", "", ""
		}
	case classic:
		fallback.Protocol = ""
	}
	if classic {
		fallback.Interval, fallback.Healthy, fallback.Unhealthy = 10, 2, 6
	}
	p := annotation.Probe{
		Protocol: cmp.Or(given.Protocol, fallback.Protocol), Port: cmp.Or(given.Port, fallback.Port), Path: cmp.Or(given.Path, fallback.Path),
		Interval: cmp.Or(given.Interval, fallback.Interval), Healthy: cmp.Or(given.Healthy, fallback.Healthy), Unhealthy: cmp.Or(given.Unhealthy, fallback.Unhealthy),
	}
	if !strings.HasPrefix(p.Protocol, "HTTP") {
		p.Path = ""
	} else if !strings.HasPrefix(p.Path, "/") || strings.ContainsAny(p.Path, " \t\r\n") {
		r.fail("%shealthcheck-path is %.80q: give a path that starts with / and has no spaces", annotation.Prefix, p.Path)
	}
	if given.Timeout >= p.Interval {
		complaint := annotation.Prefix + "healthcheck-timeout must be less than the interval of " + strconv.Itoa(int(p.Interval)) + " seconds"
		if classic {
			r.Errors = append(r.Errors, complaint)
		} else {
			r.Doubts = append(r.Doubts, complaint)
		}
		r.Probe.Timeout = 0
	}
	p.Timeout = cmp.Or(r.Probe.Timeout, min(defaultTimeout(r.Kind, p.Protocol), p.Interval-1))
	r.probe = p
}

func defaultTimeout(kind annotation.Kind, protocol string) int32 {
	switch {
	case kind == annotation.Classic:
		return 5
	case protocol == "HTTP":
		return 6
	}
	return 10
}

// probePort is the port of the Nodes on which the probes for a node port arrive.
func probePort(p annotation.Probe, nodePort int32) int32 {
	if number, err := strconv.ParseInt(p.Port, 10, 32); err == nil {
		return int32(number)
	}
	return nodePort
}
