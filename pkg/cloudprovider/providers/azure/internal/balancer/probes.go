package balancer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const sharedProbeName = "cluster-service-shared-health-probe"

// probeSpec is all of a probe that is compared. The protocol is in lower case.
type probeSpec struct {
	protocol, path        string
	port, interval, count int32
}

type wantedProbe struct {
	name string
	spec probeSpec
}

func (r *request) local() bool {
	return r.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal && r.service.Spec.HealthCheckNodePort != 0
}

func (r *request) localProbeName(family v1.IPFamily) string {
	return r.ruleName(family, fmt.Sprintf("-TCP-%d", r.service.Spec.HealthCheckNodePort))
}

// probe returns nil for a port that has none.
func (r *request) probe(stored layout, family v1.IPFamily, port v1.ServicePort, name string) *wantedProbe {
	tcp := transport(port.Protocol) == armnetwork.TransportProtocolTCP
	switch config := r.settings.Balancers; {
	case !r.local() && config.SharedProbe:
		return &wantedProbe{sharedProbeName, probeSpec{"http", config.SharedProbePath, config.SharedProbePort, 5, 2}}
	case r.local() && (!r.PrivateLink || !r.PrivateLinkProxy) && (r.Port(port.Port).ProbePort == 0 || !tcp):
		number := r.service.Spec.HealthCheckNodePort
		return &wantedProbe{r.localProbeName(family), r.paced(number, probeSpec{protocol: "http", path: "/healthz", port: number})}
	case !tcp:
		return nil
	}
	spec, official := r.portProbe(port)
	if spec.port == 0 {
		r.report(setting.Failure, "port %d has no node port to probe: set spec.allocateLoadBalancerNodePorts to true, use the Local policy, or set %sport_%d_health-probe_port", port.Port, annotation.Prefix, port.Port)
	}
	old := specOfProbe(find(stored.Probes, func(p *probe) bool { return strings.EqualFold(arm.Value(p.Name), name) }))
	if spec != official && old.protocol == official.protocol && old.path == official.path && !r.ApplyAll {
		r.report(setting.Warning, "port %d keeps its %s probe of /, as the official provider read its appProtocol: set %s to true for a TCP probe, or %s to keep this one",
			port.Port, strings.ToUpper(old.protocol), setting.ApplyAll, annotation.ProbePath)
		spec = official
	}
	return &wantedProbe{name, spec}
}

// report adds a finding once, though each family comes upon it.
func (r *request) report(s setting.Severity, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Errors, text) && !slices.Contains(r.Warnings, text) {
		r.Report(s, "%s", text)
	}
}

// portProbe also returns the official provider's, which takes an appProtocol of HTTP alone
// as a reason to probe "/". An app that answers 404 there gets no traffic at all.
func (r *request) portProbe(port v1.ServicePort) (ours, official probeSpec) {
	own := r.Port(port.Port)
	ours = r.paced(port.Port, probeSpec{protocol: "tcp", port: cmp.Or(own.ProbePort, port.NodePort)})
	protocol, path := cmp.Or(own.Protocol, strings.ToLower(strings.TrimSpace(arm.Value(port.AppProtocol))), r.Probe.Protocol), cmp.Or(own.Path, r.Probe.Path)
	if protocol != "http" && protocol != "https" {
		return ours, ours
	}
	official = ours
	official.protocol, official.path = protocol, cmp.Or(path, "/")
	if path == "" && cmp.Or(own.Protocol, r.Probe.Protocol, "tcp") == "tcp" {
		return ours, official
	}
	return official, official
}

func (r *request) paced(port int32, spec probeSpec) probeSpec {
	own := r.Port(port)
	spec.interval, spec.count = cmp.Or(own.Interval, r.Probe.Interval, 5), cmp.Or(own.Count, r.Probe.Count, 2)
	if spec.interval*spec.count >= 120 {
		r.report(setting.Failure, "the probe of port %d would take %d x %d seconds to fail: lower its interval or num-of-probe annotation, to stay below 120", port, spec.count, spec.interval)
	}
	return spec
}

func specOfProbe(stored *probe) probeSpec {
	p := arm.Value(arm.Value(stored).Properties)
	return probeSpec{strings.ToLower(string(arm.Value(p.Protocol))), arm.Value(p.RequestPath), arm.Value(p.Port), arm.Value(p.IntervalInSeconds), arm.Value(p.ProbeThreshold)}
}

// model returns a copy of the stored probe, which may be nil, with the wanted values.
func (w *wantedProbe) model(stored *probe) *probe {
	model, s := arm.Value(stored), w.spec
	p := arm.Value(model.Properties)
	model.Name, model.Properties = cmp.Or(model.Name, &w.name), &p
	p.Protocol = new(armnetwork.ProbeProtocol(strings.ToUpper(s.protocol[:1]) + s.protocol[1:]))
	p.Port, p.IntervalInSeconds, p.ProbeThreshold, p.RequestPath = &s.port, &s.interval, &s.count, nil
	if s.path != "" {
		p.RequestPath = &s.path
	}
	return &model
}
