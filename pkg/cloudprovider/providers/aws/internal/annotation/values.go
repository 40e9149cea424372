package annotation

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

type severity int

const (
	warning severity = iota
	doubt
	failure
)

// fault is what is wrong with a value, and the fix.
type fault struct {
	severity severity
	text     string
}

func fail(format string, args ...any) *fault { return &fault{failure, fmt.Sprintf(format, args...)} }

// value is a type of annotation, bound to a field.
type value struct {
	// syntax is for the reference.
	syntax string
	// read gets the text as written. It leaves the field alone if it reports a failure.
	read func(text string) *fault
}

// trimmed is for the types in which spaces mean nothing, and no text means the default.
func trimmed(syntax string, read func(string) *fault) value {
	return value{syntax, func(text string) *fault {
		if text = strings.TrimSpace(text); text == "" {
			return nil
		}
		return read(text)
	}}
}

// outOfRangeIs lowers the severity of a type's faults, for a value that the official
// provider does not check.
func outOfRangeIs(s severity, v value) value {
	return value{v.syntax, func(text string) *fault {
		if f := v.read(text); f != nil {
			return &fault{s, f.text}
		}
		return nil
	}}
}

func required(v value) value {
	return value{v.syntax, func(text string) *fault {
		if len(items(text)) == 0 {
			return fail("give %s, or remove the annotation", v.syntax)
		}
		return v.read(text)
	}}
}

func text(field *string) value {
	return trimmed("text", func(text string) *fault {
		*field = text
		return nil
	})
}

func boolean(field *bool) value {
	return trimmed("`true` or `false`", func(text string) *fault {
		parsed, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return fail("give true or false")
		}
		*field = parsed
		return nil
	})
}

func number(field *int32, least, most int32) value {
	return trimmed(fmt.Sprintf("%d to %d", least, most), func(text string) *fault {
		parsed, err := strconv.ParseInt(text, 10, 32)
		if err != nil || int32(parsed) < least || int32(parsed) > most {
			return fail("give a whole number from %d to %d", least, most)
		}
		*field = int32(parsed)
		return nil
	})
}

func either(field *int32, a, b int32) value {
	return trimmed(fmt.Sprintf("%d or %d", a, b), func(text string) *fault {
		if number(field, a, a).read(text) != nil && number(field, b, b).read(text) != nil {
			return fail("give %d or %d", a, b)
		}
		return nil
	})
}

func oneOf(field *string, choices ...string) value {
	return trimmed("`"+strings.Join(choices, "`, `")+"`", func(text string) *fault {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return fail("use one of: %s", strings.Join(choices, ", "))
		}
		*field = choices[i]
		return nil
	})
}

func items(text string) (found []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			found = append(found, item)
		}
	}
	return found
}

// list takes a check of each item, which may be nil, and drops repeats.
func list(field *[]string, what string, valid func(string) bool) value {
	return trimmed(what+", with commas", func(text string) *fault {
		var unique []string
		for _, item := range items(text) {
			if valid != nil && !valid(item) {
				return fail("give %s, with commas between them", what)
			} else if !slices.Contains(unique, item) {
				unique = append(unique, item)
			}
		}
		*field = unique
		return nil
	})
}

func prefixed(prefix string) func(string) bool {
	return func(id string) bool { return strings.HasPrefix(id, prefix) && !strings.ContainsAny(id, " \t\n;") }
}

func ipv4(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Is4()
}

func splitPairs(text string) map[string]string {
	found := map[string]string{}
	for _, item := range items(text) {
		key, value, _ := strings.Cut(item, "=")
		if key = strings.TrimSpace(key); key != "" {
			found[key] = strings.TrimSpace(value)
		}
	}
	return found
}

const pairSyntax = "`key=value`, with commas"

func pairs(field *map[string]string) value {
	return trimmed(pairSyntax, func(text string) *fault {
		*field = splitPairs(text)
		return nil
	})
}

// tags drops those that would change whose the balancer is, or that AWS would refuse.
func tags(field *map[string]string) value {
	const longestKey, longestValue = 127, 256
	return trimmed(pairSyntax, func(text string) (f *fault) {
		*field = splitPairs(text)
		for _, key := range slices.Sorted(maps.Keys(*field)) {
			switch {
			case strings.HasPrefix(strings.ToLower(key), "aws:"), len([]rune(key)) > longestKey, len([]rune((*field)[key])) > longestValue:
				f = &fault{doubt, fmt.Sprintf("AWS refuses the tag %s: a key has at most %d characters and no aws: prefix, and a value at most %d", quote(key), longestKey, longestValue)}
			case key == "kubernetes.io/service-name", strings.HasPrefix(key, "tropopause.dev/"):
				if f == nil {
					f = &fault{warning, fmt.Sprintf("the tag %s is the manager's own: remove it", quote(key))}
				}
			default:
				continue
			}
			delete(*field, key)
		}
		return f
	})
}

func targetGroupAttributes(field *map[string]string) value {
	known := []string{PreserveClientIP, ProxyProtocolV2}
	return trimmed(pairSyntax, func(text string) *fault {
		attributes := splitPairs(text)
		for _, key := range slices.Sorted(maps.Keys(attributes)) {
			if !slices.Contains(known, key) {
				return fail("unknown attribute %s: %s", quote(key), suggest.Hint(key, known))
			}
			if attributes[key] = strings.ToLower(attributes[key]); attributes[key] != "true" && attributes[key] != "false" {
				return fail("set %s to true or false", key)
			}
		}
		*field = attributes
		return nil
	})
}

func certificate(field *string) value {
	return trimmed("an ARN", func(text string) *fault {
		if !strings.HasPrefix(text, "arn:") || strings.Count(text, "arn:") > 1 {
			return fail("give the ARN of one ACM or IAM certificate")
		}
		*field = text
		return nil
	})
}

func tlsPorts(field *[]string) value {
	return trimmed("`*`, or port numbers and names with commas", func(text string) *fault {
		if text != "*" {
			*field = items(strings.ToLower(text))
		}
		return nil
	})
}

func star(field *bool) value {
	return trimmed("`*`", func(text string) *fault {
		if text != "*" {
			return fail(`give "*", or remove the annotation`)
		}
		*field = true
		return nil
	})
}

func probePort(field *string) value {
	return trimmed("a port or `"+TrafficPort+"`", func(text string) *fault {
		var port int32
		switch {
		case strings.EqualFold(text, TrafficPort):
			*field = TrafficPort
		case number(&port, 1, 65535).read(text) == nil:
			*field = strconv.Itoa(int(port))
		default:
			return fail("give a port from 1 to 65535, or %s", TrafficPort)
		}
		return nil
	})
}

// backendProtocol is read after the certificate. Falling back to tcp on a classic balancer's
// TLS ports would send plain text to pods that expect TLS.
func backendProtocol(s *Settings) value {
	strict := oneOf(&s.BackendProtocol, "tcp", "ssl", "http", "https")
	return value{strict.syntax, func(text string) *fault {
		if s.Kind == Classic && s.Certificate != "" {
			return strict.read(text)
		}
		return outOfRangeIs(warning, strict).read(text)
	}}
}

// internal keeps the official reading even where it surprises, since any other would
// turn a private balancer public when it is made again.
func internal(field *bool) value {
	return value{"`true` or `false`", func(text string) *fault {
		*field = text != "" && text != "false"
		if *field && negative(text) {
			return &fault{warning, `that counts as true: for a public balancer, write exactly "false"`}
		}
		return nil
	}}
}

func negative(text string) bool {
	return slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(strings.TrimSpace(text)))
}

// balancerType only checks. The type is read first, since other checks depend on it.
func balancerType() value {
	known := []string{"nlb", "external", "nlb-ip"}
	return value{"`" + strings.Join(known, "`, `") + "`", func(text string) *fault {
		if slices.Contains(known, text) || slices.Contains([]string{"", "classic", "clb", "elb"}, strings.ToLower(text)) {
			return nil
		}
		return &fault{doubt, "that would mean a classic balancer: " + suggest.Hint(strings.TrimSpace(text), known)}
	}}
}
