package balancer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// briefest is how many things a summary names.
const briefest = 4

// steps are what applying the plan for a Service would do now.
func (p *plan) steps(m *memory, uid types.UID) (steps []step) {
	for _, c := range p.changes {
		if c.narrow == nil {
			steps = append(steps, c.step)
		} else if rest, some := c.narrow(func(n need) bool { return m.claimedBeside(uid, n) }); some {
			steps = append(steps, rest)
		}
	}
	return steps
}

// brief names the first few of many things, in an order that does not depend on AWS's.
func brief[T any](things []T) string {
	names := phrase.Each(things)
	if slices.Sort(names); len(names) > briefest {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:briefest], ", "), len(names)-briefest)
	}
	return strings.Join(names, ", ")
}

// unlessBrief is empty if brief names them all.
func unlessBrief[T any](things []T) string {
	if len(things) <= briefest {
		return ""
	}
	return phrase.List(phrase.Each(things))
}

// replacing is a step that sets a whole list, and cuts off what leaves it.
func replacing(summary string, old, wanted []string) step {
	s := step{Summary: summary, Destructive: len(without(old, wanted)) > 0}
	s.Old, s.New = phrase.Lists(old, wanted)
	return s
}

func (d *decider) regrouping() step {
	return replacing("give the balancer the security groups "+brief(d.groups), d.seen.balancer.groups, d.groups)
}

// pairsText shows those of the keys that have a value.
func pairsText(values map[string]string, keys []string) string {
	var pairs []string
	for _, key := range keys {
		if value, ok := values[key]; ok {
			pairs = append(pairs, key+"="+value)
		}
	}
	if len(pairs) == 0 {
		return ""
	}
	return phrase.List(pairs)
}

func schemeText(internal bool) string {
	if internal {
		return "internal"
	}
	return "public"
}

func familiesText(dualStack bool) string {
	if dualStack {
		return "IPv4 and IPv6"
	}
	return "IPv4"
}

func (d *decider) newBalancerText() string {
	text := fmt.Sprintf("%s, %s; subnets %s; security groups %s", schemeText(d.Internal), familiesText(d.dualStack), phrase.List(subnetIDs(d.subnets)), phrase.List(d.groups))
	if tags := d.userTags(); len(tags) > 0 {
		text += "; tags " + pairsText(tags, tags.Keys())
	}
	return text
}

// fixedAddressesText continues newBalancerText.
func fixedAddressesText(mappings []elbv2types.SubnetMapping) string {
	var addresses []string
	for _, m := range mappings {
		if address := cmp.Or(m.AllocationId, m.PrivateIPv4Address); address != nil {
			addresses = append(addresses, *address)
		}
	}
	if len(addresses) == 0 {
		return ""
	}
	return "; addresses " + phrase.List(addresses)
}

func (l classicListener) text() string {
	return fmt.Sprintf("%s to %s/%d", l, l.back, l.nodePort) + clause("certificate", l.certificate)
}

func classicListenersText(listeners ...classicListener) string {
	var texts []string
	for _, l := range listeners {
		texts = append(texts, l.text())
	}
	return phrase.List(texts)
}

func (o *observed) listenerText(l listener) string {
	group := cmp.Or(l.targetGroup, "no single target group")
	if g := o.targetGroup(group); g != nil {
		group = g.name
	}
	return fmt.Sprintf("%s to %s", l, group) + clause("certificate", l.certificate) + clause("policy", l.policy)
}

func clause(name, value string) string {
	if value == "" {
		return ""
	}
	return " (" + name + " " + value + ")"
}

func (s groupShape) text() string {
	text := fmt.Sprintf("%s/%d", s.protocol, s.nodePort)
	if s.ipv6 {
		text += " over IPv6"
	}
	return text
}

func probeText(p annotation.Probe) string {
	return checkText(p.Protocol+":"+p.Port+p.Path, p.Interval, p.Timeout, p.Healthy, p.Unhealthy)
}

func checkText(target string, interval, timeout, healthy, unhealthy int32) string {
	return fmt.Sprintf("%s every %ds within %ds, up after %d, down after %d", target, interval, timeout, healthy, unhealthy)
}
