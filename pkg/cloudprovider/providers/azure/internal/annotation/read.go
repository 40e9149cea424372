package annotation

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/internal/suggest"
)

// Read never fails: a value that is wrong is reported and left at its default.
func Read(service *v1.Service) Reading {
	r := Reading{Settings: Settings{Ports: map[int32]*Port{}}}
	declared := declarations(&r)
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		name, prefixed := strings.CutPrefix(key, Prefix)
		switch text, i := service.Annotations[key], indexOf(declared, name); {
		case key == setting.ApplyAll:
			r.Read(key, text, setting.Boolean(&r.ApplyAll))
		case key == AllowAddressChange:
			r.Read(key, text, setting.Boolean(&r.AllowAddressChange))
		case prefixed && i >= 0:
			r.Read(key, text, declared[i].value)
		case prefixed && strings.HasPrefix(name, "port_"):
			r.readPort(service, key)
		default:
			r.checkUnknown(service, key, declared)
			r.CheckOwnKey(key, setting.ApplyAll, AllowAddressChange)
		}
	}
	r.readSpec(service)
	r.checkTogether(service)
	return r
}

func indexOf(declared []declaration, name string) int {
	return slices.IndexFunc(declared, func(d declaration) bool { return d.name == name })
}

func (r *Reading) refuse(format string, args ...any) {
	r.Refusals = append(r.Refusals, fmt.Sprintf(format, args...))
}

var portKey = regexp.MustCompile(`/port_([1-9]\d{0,4})_(.*)$`)

func (r *Reading) readPort(service *v1.Service, key string) {
	parts := portKey.FindStringSubmatch(key)
	if parts == nil {
		r.Report(setting.Warning, "unknown annotation %s: after port_ comes the number of a Service port, as in port_80_no_lb_rule", key)
		return
	}
	parsed, _ := strconv.ParseInt(parts[1], 10, 32) // The pattern allows five digits.
	number := int32(parsed)
	port := new(r.Port(number))
	declared := portDeclarations(port, service.Spec.Ports)
	switch i := indexOf(declared, parts[2]); {
	case i < 0:
		r.Report(setting.Warning, "unknown annotation %s: %s", key, hint(parts[2], Prefix+"port_"+parts[1]+"_", declared))
	case number != service.Spec.HealthCheckNodePort && !slices.ContainsFunc(service.Spec.Ports, func(p v1.ServicePort) bool { return p.Port == number }):
		r.Report(setting.Warning, "%s has no effect, since the Service has no port %d: correct the number, or remove it", key, number)
	default:
		r.Ports[number] = port
		r.Read(key, service.Annotations[key], declared[i].value)
	}
}

func nearest(name string, declared []declaration) (string, bool) {
	var known []string
	for _, d := range declared {
		known = append(known, d.name)
	}
	return suggest.Nearest(name, known)
}

func hint(name, prefix string, declared []declaration) string {
	if meant, ok := nearest(name, declared); ok {
		return fmt.Sprintf("did you mean %s%s?", prefix, meant)
	}
	return "remove it"
}

// checkUnknown reports a key that was probably meant for this provider. It is a doubt if
// ignoring the key would leave the balancer more open than was meant.
func (r *Reading) checkUnknown(service *v1.Service, key string, declared []declaration) {
	domain, name, qualified := strings.Cut(strings.ToLower(key), "/")
	if !qualified {
		name = domain
	}
	meant, _ := nearest(name, declared)
	// The slip may be in the prefix. Other clouds' keys differ by more than a slip.
	ours := strings.HasPrefix(name, "azure-") && (meant != "" || domain+"/" == Prefix) ||
		meant == sourceRanges && (strings.HasPrefix(name, "load") || domain+"/" == Prefix && !strings.Contains(name, "-load-balancer-"))
	if !ours {
		return
	}
	text, last := service.Annotations[key], name[strings.LastIndexByte(name, '-')+1:]
	switch private := (setting.Near(last, "internal") || setting.Near(last, "private")) && !setting.Negative(text) || setting.Near(text, "internal"); {
	case (private || Prefix+meant == Internal && !setting.Negative(text)) && service.Annotations[Internal] == "":
		r.Report(setting.Doubt, "unknown annotation %s: for a private balancer, set %s to true; for a public one, remove it", key, Internal)
	case meant == sourceRanges || strings.HasPrefix(meant, "azure-allowed-") || strings.HasPrefix(meant, "azure-deny-"):
		r.Report(setting.Doubt, "unknown annotation %s: %s", key, hint(name, Prefix, declared))
	default:
		r.Report(setting.Warning, "unknown annotation %s: %s", key, hint(name, Prefix, declared))
	}
}

// readSpec adds the fields that annotations stand in for.
func (r *Reading) readSpec(service *v1.Service) {
	if len(service.Spec.LoadBalancerSourceRanges) > 0 && len(r.Ranges) > 0 {
		r.Report(setting.Failure, "source ranges are both in spec.loadBalancerSourceRanges and in %s%s or %s: keep one list", Prefix, allowedRanges, sourceRanges)
	}
	r.addRanges(service.Spec.LoadBalancerSourceRanges)

	for pin, keys := range map[*Pin][2]string{
		&r.IPv4: {"azure-pip-name", "azure-load-balancer-ipv4"}, &r.IPv6: {"azure-pip-name-ipv6", "azure-load-balancer-ipv6"},
	} {
		if pin.Name != "" && !r.Internal {
			pin.Source = Prefix + keys[0]
		} else if pin.Address.IsValid() {
			pin.Source = Prefix + keys[1]
		}
	}
	if slices.Equal(service.Spec.IPFamilies, []v1.IPFamily{v1.IPv6Protocol}) {
		r.IPv6.PrefixID = cmp.Or(r.IPv6.PrefixID, r.IPv4.PrefixID)
		if r.IPv6.Name == "" && r.IPv4.Name != "" && !r.Internal {
			r.IPv6.Name, r.IPv6.Source = r.IPv4.Name, r.IPv4.Source
		}
	}
	if text := strings.TrimSpace(service.Spec.LoadBalancerIP); text != "" {
		parsed, ok := parseAddress(text)
		if pin := r.Pin(FamilyOf(parsed)); !ok {
			r.Report(setting.Doubt, "spec.loadBalancerIP is %s: give one address", setting.Quote(text))
		} else if !pin.Address.IsValid() {
			pin.Address, pin.Source = parsed, cmp.Or(pin.Source, "spec.loadBalancerIP")
		}
	}
}

// Pin returns that of a family.
func (s *Settings) Pin(family v1.IPFamily) *Pin {
	if family == v1.IPv6Protocol {
		return &s.IPv6
	}
	return &s.IPv4
}

func (r *Reading) checkTogether(service *v1.Service) {
	if r.PrivateLink {
		r.refuse("%sazure-pls-create is refused, since private link services are not managed: one that exists is left as it is, and a new one must be made by other means", Prefix)
	}
	if r.HAPorts && !r.Internal {
		r.Report(setting.Warning, "%sazure-load-balancer-enable-high-availability-ports is only for internal balancers: remove it", Prefix)
	}
	if r.Subnet != "" && !r.Internal {
		r.Report(setting.Doubt, "%s is only for internal balancers: set %s to true, or remove it", InternalSubnet, Internal)
	}
	if r.DenyRest && len(r.Ranges) == 0 && !r.BadRanges {
		r.Report(setting.Warning, "%sazure-deny-all-except-load-balancer-source-ranges has no effect without source ranges: give some, or remove it", Prefix)
	}
	for _, family := range []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} {
		if pin := r.Pin(family); pin.Address.IsValid() && len(service.Spec.IPFamilies) > 0 && !slices.Contains(service.Spec.IPFamilies, family) {
			r.Report(setting.Doubt, "the address %s has no effect, since spec.ipFamilies lacks %s: add that family, or remove the address", pin.Address, family)
		}
	}
}
