package balancer

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

const (
	proxyPolicy     = "k8s-proxyprotocol-enabled"
	tlsPolicyPrefix = "k8s-SSLNegotiationPolicy-"
)

type classicListener struct {
	port, nodePort           int32
	front, back, certificate string
}

func (l classicListener) String() string { return fmt.Sprintf("%s/%d", l.front, l.port) }

func classicListenerFor(s *annotation.Settings, p port) classicListener {
	l := classicListener{port: p.number, nodePort: p.nodePort, front: "TCP", back: "TCP"}
	if endsTLS(s, p) {
		l.front, l.back, l.certificate = "SSL", strings.ToUpper(cmp.Or(s.BackendProtocol, "tcp")), s.Certificate
		if strings.HasPrefix(l.back, "HTTP") {
			l.front = "HTTPS"
		}
	} else if s.BackendProtocol == "http" {
		l.front, l.back = "HTTP", "HTTP"
	}
	return l
}

func classicListenersOf(b *balancer) (listeners []classicListener) {
	for _, described := range b.classic.ListenerDescriptions {
		if l := described.Listener; l != nil {
			listeners = append(listeners, classicListener{
				port: l.LoadBalancerPort, nodePort: aws.ToInt32(l.InstancePort), certificate: aws.ToString(l.SSLCertificateId),
				front: strings.ToUpper(aws.ToString(l.Protocol)), back: strings.ToUpper(aws.ToString(l.InstanceProtocol)),
			})
		}
	}
	return listeners
}

func (l classicListener) forAPI() elbtypes.Listener {
	return elbtypes.Listener{LoadBalancerPort: l.port, InstancePort: &l.nodePort, Protocol: &l.front, InstanceProtocol: &l.back, SSLCertificateId: orNil(l.certificate)}
}

func (r *run) addClassicListeners(ctx context.Context, listeners ...classicListener) error {
	input := &elb.CreateLoadBalancerListenersInput{LoadBalancerName: &r.owner.name}
	for _, l := range listeners {
		input.Listeners = append(input.Listeners, l.forAPI())
	}
	return errOf(r.Classic.CreateLoadBalancerListeners(ctx, input))
}

// removeClassicListeners makes a call for each, since moto mangles the list when given several.
func (r *run) removeClassicListeners(ctx context.Context, listeners ...classicListener) error {
	for _, l := range listeners {
		input := &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: &r.owner.name, LoadBalancerPorts: []int32{l.port}}
		if _, err := r.Classic.DeleteLoadBalancerListeners(ctx, input); err != nil {
			return err
		}
	}
	return nil
}

func (d *decider) setClassicListeners(settings *annotation.Settings, seen []classicListener) {
	var wanted, added []classicListener
	for _, p := range d.ports {
		wanted = append(wanted, classicListenerFor(settings, p))
	}
	stale := slices.DeleteFunc(slices.Clone(seen), func(l classicListener) bool { return slices.Contains(wanted, l) })
	for _, l := range wanted {
		if slices.Contains(seen, l) {
			continue
		}
		// AWS takes one listener for a port, and one protocol for a node port.
		inTheWay := func(old classicListener) bool {
			return old.port == l.port || old.nodePort == l.nodePort && old.back != l.back
		}
		if old := slices.DeleteFunc(slices.Clone(stale), func(old classicListener) bool { return !inTheWay(old) }); len(old) > 0 {
			stale = slices.DeleteFunc(stale, inTheWay)
			d.replaceClassicListeners(old, l)
		} else {
			added = append(added, l)
		}
	}
	if len(added) > 0 {
		s := step{Summary: "add the listeners " + brief(added), New: classicListenersText(added...)}
		d.add(s, func(ctx context.Context, r *run) error { return r.addClassicListeners(ctx, added...) })
	}
	if len(stale) > 0 {
		s := step{Summary: "remove the listeners " + brief(stale), Old: classicListenersText(stale...), Destructive: true}
		d.add(s, func(ctx context.Context, r *run) error { return r.removeClassicListeners(ctx, stale...) })
	}
}

// replaceClassicListeners swaps a certificate in place where it may, which drops no connection.
func (d *decider) replaceClassicListeners(old []classicListener, l classicListener) {
	renewed := old[0]
	renewed.certificate = l.certificate
	// Only applying shows whether it may, so a plan assumes the worse.
	s := step{
		Summary: fmt.Sprintf("change the listener %s to %s for node port %d", brief(old), l, l.nodePort),
		Old:     classicListenersText(old...), New: classicListenersText(l), Destructive: true,
	}
	d.add(s, func(ctx context.Context, r *run) error {
		if len(old) == 1 && renewed == l {
			err := r.Optional(ctx, "elasticloadbalancing:SetLoadBalancerListenerSSLCertificate", func(ctx context.Context) error {
				return errOf(r.Classic.SetLoadBalancerListenerSSLCertificate(ctx, &elb.SetLoadBalancerListenerSSLCertificateInput{
					LoadBalancerName: &d.name, LoadBalancerPort: l.port, SSLCertificateId: &l.certificate,
				}))
			})
			if !account.Off(err) {
				return err
			}
		}
		if l.certificate != "" && l.certificate != old[0].certificate {
			if err := d.tryCertificate(ctx, r, old[0], l.certificate); err != nil {
				return err
			}
		}
		return replace(
			func() error { return r.removeClassicListeners(ctx, old...) },
			func() error { return r.addClassicListeners(ctx, l) },
			func() error {
				if err := r.addClassicListeners(ctx, old...); err != nil {
					return err
				}
				return r.restorePolicies(ctx, d.seen.balancer, old)
			})
	})
}

// tryCertificate has AWS judge a certificate on a spare port, before a live listener is
// removed for it. If the manager is killed meanwhile, the next sync removes the spare.
func (d *decider) tryCertificate(ctx context.Context, r *run, live classicListener, certificate string) error {
	trial := classicListener{port: math.MaxUint16, nodePort: live.nodePort, front: "SSL", back: live.back, certificate: certificate}
	if strings.HasPrefix(live.back, "HTTP") {
		trial.front = "HTTPS"
	}
	for slices.ContainsFunc(d.ports, func(p port) bool { return p.number == trial.port }) {
		trial.port--
	}
	if err := r.addClassicListeners(ctx, trial); err != nil {
		return err
	}
	return r.removeClassicListeners(ctx, trial)
}

// restorePolicies gives listeners that were put back the policies that they had.
func (r *run) restorePolicies(ctx context.Context, b *balancer, listeners []classicListener) error {
	for _, l := range listeners {
		if names := listenerPolicies(b, l); len(names) > 0 {
			if err := r.setListenerPolicies(ctx, l.port, names); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) setListenerPolicies(ctx context.Context, port int32, names []string) error {
	return errOf(r.Classic.SetLoadBalancerPoliciesOfListener(ctx, &elb.SetLoadBalancerPoliciesOfListenerInput{LoadBalancerName: &r.owner.name, LoadBalancerPort: port, PolicyNames: names}))
}

// listenerPolicies is empty unless the balancer has exactly this listener: a new one has none of ours.
func listenerPolicies(b *balancer, l classicListener) []string {
	for _, described := range b.classic.ListenerDescriptions {
		if described.Listener != nil && described.Listener.LoadBalancerPort == l.port && slices.Contains(classicListenersOf(b), l) {
			return described.PolicyNames
		}
	}
	return nil
}

func (d *decider) createPolicy(b *balancer, name, policyType, attribute, value string) {
	if slices.Contains(ptr.Deref(b.classic.Policies, elbtypes.Policies{}).OtherPolicies, name) {
		return
	}
	d.add(step{Summary: "create the policy " + name}, func(ctx context.Context, r *run) error {
		return unless(errOf(r.Classic.CreateLoadBalancerPolicy(ctx, &elb.CreateLoadBalancerPolicyInput{
			LoadBalancerName: &d.name, PolicyName: &name, PolicyTypeName: &policyType,
			PolicyAttributes: []elbtypes.PolicyAttribute{{AttributeName: &attribute, AttributeValue: &value}},
		})), "DuplicatePolicyName")
	})
}

// setProxyPolicy keeps any other policy of a node port.
func (d *decider) setProxyPolicy(b *balancer) {
	seen := map[int32][]string{}
	var nodePorts []int32
	for _, backend := range b.classic.BackendServerDescriptions {
		seen[aws.ToInt32(backend.InstancePort)] = backend.PolicyNames
		nodePorts = append(nodePorts, aws.ToInt32(backend.InstancePort))
	}
	for _, p := range d.ports {
		nodePorts = append(nodePorts, p.nodePort)
	}
	slices.Sort(nodePorts)
	created := false
	for _, nodePort := range slices.Compact(nodePorts) {
		on := d.ProxyProtocol && slices.ContainsFunc(d.ports, func(p port) bool { return p.nodePort == nodePort })
		if on == slices.Contains(seen[nodePort], proxyPolicy) {
			continue
		}
		names, verb := append([]string{}, without(seen[nodePort], []string{proxyPolicy})...), "stop"
		if on {
			if names, verb = append(names, proxyPolicy), "start"; !created {
				d.createPolicy(b, proxyPolicy, "ProxyProtocolPolicyType", "ProxyProtocol", "true")
				created = true
			}
		}
		d.add(step{Summary: fmt.Sprintf("%s sending the PROXY header to node port %d", verb, nodePort)}, func(ctx context.Context, r *run) error {
			return errOf(r.Classic.SetLoadBalancerPoliciesForBackendServer(ctx, &elb.SetLoadBalancerPoliciesForBackendServerInput{
				LoadBalancerName: &d.name, InstancePort: &nodePort, PolicyNames: names,
			}))
		})
	}
}

// setTLSPolicy keeps a listener's stickiness policy.
func (d *decider) setTLSPolicy(settings *annotation.Settings, b *balancer) {
	name, created := tlsPolicyPrefix+d.TLSPolicy, false
	others := ptr.Deref(b.classic.Policies, elbtypes.Policies{}).OtherPolicies
	for _, p := range d.ports {
		seen := listenerPolicies(b, classicListenerFor(settings, p))
		if d.TLSPolicy == "" || !endsTLS(settings, p) || slices.Contains(seen, name) {
			continue
		}
		if !created {
			d.createPolicy(b, name, "SSLNegotiationPolicyType", "Reference-Security-Policy", d.TLSPolicy)
			created = true
		}
		names := append(without(seen, others), name)
		s := step{Summary: fmt.Sprintf("give port %d the TLS policy %s", p.number, d.TLSPolicy)}
		s.Old, s.New = phrase.Lists(seen, names)
		d.add(s, func(ctx context.Context, r *run) error {
			return r.setListenerPolicies(ctx, p.number, names)
		})
	}
}
