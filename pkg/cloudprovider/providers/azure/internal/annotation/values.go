package annotation

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const booleanSyntax = "`true` or `false`"

// flag reads as the official provider does, for which all but "true" is false.
func flag(field *bool) setting.Type {
	return setting.Exact(booleanSyntax, func(text string) *setting.Fault {
		if *field = strings.EqualFold(text, "true"); !*field && !setting.Negative(text) {
			return setting.Doubt.Faultf("that counts as false: write true or false, with no spaces")
		}
		return nil
	})
}

// internal takes what was plainly meant, since the other reading puts a Service on the internet.
func internal(s *Settings) setting.Type {
	return setting.Exact(booleanSyntax, func(text string) *setting.Fault {
		if text == "true" || !strings.EqualFold(strings.TrimSpace(text), "true") {
			return flag(&s.Internal).Read(text)
		}
		s.Internal, s.InternalMisspelt = true, true
		return setting.Warning.Faultf(`write exactly "true", since the official provider takes anything else for a public balancer`)
	})
}

func isName(text string) bool {
	return utf8.RuneCountInString(text) <= 90 && nameForm.MatchString(text)
}

// A count here would keep a copy of the Unicode tables for each character.
var nameForm = regexp.MustCompile(`^[\pL\pN_(-][\pL\pN_.()-]*$`)

func name(field *string) setting.Type {
	return setting.Trimmed("a name", func(text string) *setting.Fault {
		if !isName(text) {
			return setting.Fail("give a name, and not an id: up to 90 letters, digits and _.-()")
		}
		*field = text
		return nil
	})
}

var isPrefixID = regexp.MustCompile(`(?i)^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/publicIPPrefixes/[\w.-]+$`).MatchString

func prefixID(field *string) setting.Type {
	return setting.Trimmed("a resource id", func(text string) *setting.Fault {
		if !isPrefixID(text) {
			return setting.Fail("give an id such as /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Network/publicIPPrefixes/NAME")
		}
		*field = text
		return nil
	})
}

// FamilyOf returns the family of a valid address.
func FamilyOf(address netip.Addr) v1.IPFamily {
	if address.Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}

func parseAddress(text string) (netip.Addr, bool) {
	parsed, err := netip.ParseAddr(text)
	return parsed, err == nil && parsed.Zone() == "" && !parsed.Is4In6() && !parsed.IsUnspecified()
}

func address(field *netip.Addr, family v1.IPFamily) setting.Type {
	return setting.Trimmed("an address", func(text string) *setting.Fault {
		parsed, ok := parseAddress(text)
		if !ok || FamilyOf(parsed) != family {
			return setting.Fail("give one %s address", family)
		}
		*field = parsed
		return nil
	})
}

func addresses(field *[]netip.Addr) setting.Type {
	return setting.Trimmed("addresses, with commas", func(text string) *setting.Fault {
		var all []netip.Addr
		for _, item := range setting.Items(text) {
			if parsed, ok := parseAddress(item); !ok {
				return setting.Fail("%s is no address: give addresses, with commas between them", setting.Quote(item))
			} else if !slices.Contains(all, parsed) {
				all = append(all, parsed)
			}
		}
		*field = all
		return nil
	})
}

// ranges takes an empty item for a bad range. A list that a template has left empty must not
// come to mean everyone.
func ranges(r *Reading) setting.Type {
	return setting.Exact("ranges, with commas", func(text string) *setting.Fault {
		r.addRanges(strings.Split(text, ","))
		return nil
	})
}

func serviceTags(field *[]string) setting.Type {
	list := setting.List(field, "service tags", isName)
	return setting.Exact(list.Syntax, func(text string) *setting.Fault {
		if len(setting.Items(text)) == 0 {
			return setting.Fail("give service tags, or remove the annotation to let everyone in")
		}
		return list.Read(text)
	})
}

// addRanges fails closed, as the official provider does: a bad range lets nobody in.
func (r *Reading) addRanges(texts []string) {
	for _, text := range texts {
		parsed, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err == nil && parsed == parsed.Masked() && !parsed.Addr().Is4In6() {
			r.Ranges = append(r.Ranges, parsed)
			continue
		}
		if fix := "a range such as 203.0.113.0/24, or remove it"; !r.BadRanges {
			if err == nil && !parsed.Addr().Is4In6() {
				fix = parsed.Masked().String()
			}
			r.refuse("the source range %s is not valid, so only the valid ones are let in: write %s", setting.Quote(text), fix)
		}
		r.BadRanges = true
	}
}

var isLabel = regexp.MustCompile(`^[a-z][a-z0-9-]{1,61}[a-z0-9]$`).MatchString

func dnsLabel(field **string) setting.Type {
	return setting.Exact("a label", func(text string) *setting.Fault {
		if text = strings.ToLower(strings.TrimSpace(text)); text != "" && !isLabel(text) {
			return setting.Fail("give 3 to 63 letters, digits and hyphens, starting with a letter")
		}
		*field = &text
		return nil
	})
}

// tags skips a pair that the official provider skips, one that ARM would refuse, and any that
// would change whose an address is.
func tags(field *map[string]string) setting.Type {
	return setting.Exact(setting.PairSyntax, func(text string) (fault *setting.Fault) {
		*field = map[string]string{}
		// ARM does not mind the letter case of a key.
		spellings := map[string]string{}
		for _, item := range setting.Items(text) {
			key, value, _ := strings.Cut(item, "=")
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			switch refusal := arm.CheckTag(key, value); {
			case key == "" || strings.Count(item, "=") != 1:
				fault = setting.Warning.Faultf("%s is skipped: write key=value", setting.Quote(item))
			case arm.IsMark(key):
				fault = setting.Warning.Faultf("the tag %s is the manager's own: remove it", setting.Quote(key))
			case refusal != nil:
				fault = setting.Warning.Faultf("%s is skipped, since it %v", setting.Quote(item), refusal)
			default:
				folded := strings.ToLower(key)
				if earlier, repeated := spellings[folded]; repeated {
					fault = setting.Warning.Faultf("the tag %s is there twice, and the last counts: remove one", setting.Quote(key))
					delete(*field, earlier)
				}
				(*field)[key], spellings[folded] = value, key
			}
		}
		return fault
	})
}

func probeProtocol(field *string) setting.Type {
	strict := setting.OneOf(field, "tcp", "http", "https")
	return setting.Trimmed(strict.Syntax, func(text string) *setting.Fault {
		if fault := strict.Read(text); fault != nil {
			*field = "tcp"
			return setting.Warning.Faultf("that counts as tcp: %s", fault.Text)
		}
		return nil
	})
}

func probePort(field *int32, ports []v1.ServicePort) setting.Type {
	return setting.Trimmed("a port's name or number", func(text string) *setting.Fault {
		for _, port := range ports {
			if strings.EqualFold(port.Name, text) || strconv.Itoa(int(port.Port)) == text {
				*field = port.NodePort
				return nil
			}
		}
		if setting.Number(field, 1, 65535).Read(text) != nil {
			return setting.Fail("give the name of one of the Service's ports, or a number from 1 to 65535")
		}
		return nil
	})
}

func balancerChoice(r *Reading) setting.Type {
	return setting.Trimmed("text", func(string) *setting.Fault {
		r.refuse("%sazure-load-balancer-configurations is refused, since several standard balancers are not supported: remove it", Prefix)
		return nil
	})
}

func ignored() setting.Type { return setting.Text(new(string)) }
