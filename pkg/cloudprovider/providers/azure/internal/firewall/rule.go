package firewall

import (
	"crypto/md5"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// A rule is the managers' only if it has both this prefix and a priority in this span.
const (
	namePrefix                  = "k8s-azure-lb"
	firstPriority, lastPriority = 500, 4096
)

// shape is all of a rule but its destinations. Its lists are sorted as text.
type shape struct {
	deny           bool
	protocol       string
	sources, ports []string
}

func denial() shape {
	return shape{deny: true, protocol: "*", sources: []string{"*"}, ports: []string{"*"}}
}

func familyOf(ipv6 bool) string { return map[bool]string{false: "IPv4", true: "IPv6"}[ipv6] }

func (s shape) name(ipv6 bool) string {
	family := familyOf(ipv6)
	if s.deny {
		return namePrefix + "_deny-all_" + family
	}
	// MD5 is the official provider's choice of name, and protects nothing.
	return fmt.Sprintf("%s_allow_%s_%x", namePrefix, family, md5.Sum([]byte(s.protocol+"_"+strings.Join(s.sources, ",")+"_"+strings.Join(s.ports, ","))))
}

func (s shape) equal(other shape) bool {
	return s.deny == other.deny && strings.EqualFold(s.protocol, other.protocol) && slices.Equal(s.sources, other.sources) && slices.Equal(s.ports, other.ports)
}

// hasRanges is true of the rules that go with a denial.
func (s shape) hasRanges() bool {
	return !s.deny && slices.ContainsFunc(s.sources, func(source string) bool { return strings.Contains(source, "/") })
}

// split parts the ports into those of the set and the rest.
func (s shape) split(set sets.Set[Port]) (in, rest []string) {
	for _, text := range s.ports {
		if port, ok := s.port(text); ok && set.Has(port) {
			in = append(in, text)
		} else {
			rest = append(rest, text)
		}
	}
	return in, rest
}

func (s shape) port(text string) (Port, bool) {
	number, err := strconv.ParseInt(text, 10, 32)
	return Port{s.protocol, int32(number)}, err == nil
}

// rule is a managed rule, while a change is worked out.
type rule struct {
	shape
	name string
	// stored is nil for a new rule.
	stored *armnetwork.SecurityRule
	// to holds addresses in their shortest form, and anything else as it was written.
	to sets.Set[string]
	// inert is true of a rule that someone has turned round, so that it does not do what its name says.
	inert   bool
	changed bool
}

func readRule(stored *armnetwork.SecurityRule) (*rule, bool) {
	p, name := arm.Value(stored.Properties), arm.Value(stored.Name)
	if priority := arm.Value(p.Priority); !strings.HasPrefix(strings.ToLower(name), namePrefix) || priority < firstPriority || priority > lastPriority {
		return nil, false
	}
	r := &rule{name: name, stored: stored, to: sets.New[string](), shape: shape{
		deny:     strings.Contains(name, "_deny-all_"),
		protocol: string(arm.Value(p.Protocol)),
		sources:  either(p.SourceAddressPrefix, p.SourceAddressPrefixes),
		ports:    either(p.DestinationPortRange, p.DestinationPortRanges),
	}}
	for _, known := range []string{"Tcp", "Udp"} {
		if strings.EqualFold(r.protocol, known) {
			r.protocol = known
		}
	}
	r.inert = !strings.EqualFold(string(arm.Value(p.Direction)), "Inbound") || strings.EqualFold(string(arm.Value(p.Access)), "Deny") != r.deny
	for _, text := range either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes) {
		if address, err := netip.ParseAddr(text); err == nil {
			text = address.String()
		}
		r.to.Insert(text)
	}
	return r, true
}

// either reads a field that ARM has in the singular and in the plural.
func either(one *string, many []*string) (all []string) {
	for _, field := range append([]*string{one}, many...) {
		if arm.Value(field) != "" {
			all = append(all, *field)
		}
	}
	slices.Sort(all)
	return all
}

func oneOrMany(all []string) (*string, []*string) {
	if len(all) == 1 {
		return &all[0], nil
	}
	return nil, to.SliceOfPtrs(all...)
}

// model returns a copy of the stored rule, with the change made.
func (r *rule) model() *armnetwork.SecurityRule {
	model := arm.Value(r.stored)
	p := arm.Value(model.Properties)
	model.Name, model.Properties = &r.name, &p
	p.Protocol, p.SourcePortRange, p.SourcePortRanges = new(armnetwork.SecurityRuleProtocol(r.protocol)), new("*"), nil
	p.SourceAddressPrefix, p.SourceAddressPrefixes = oneOrMany(r.sources)
	p.DestinationAddressPrefix, p.DestinationAddressPrefixes = oneOrMany(sets.List(r.to))
	p.DestinationPortRange, p.DestinationPortRanges = nil, to.SliceOfPtrs(r.ports...)
	if slices.Contains(r.ports, "*") {
		p.DestinationPortRange, p.DestinationPortRanges = new("*"), nil
	}
	if !r.inert {
		p.Direction, p.Access = new(armnetwork.SecurityRuleDirectionInbound), new(armnetwork.SecurityRuleAccessAllow)
		if r.deny {
			p.Access = new(armnetwork.SecurityRuleAccessDeny)
		}
	}
	return &model
}
