package annotation

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/internal/suggest"
)

func required(v setting.Type) setting.Type {
	return setting.Exact(v.Syntax, func(text string) *setting.Fault {
		if len(setting.Items(text)) == 0 {
			return setting.Fail("give %s, or remove the annotation", v.Syntax)
		}
		return v.Read(text)
	})
}

func either(field *int32, a, b int32) setting.Type {
	return setting.Trimmed(fmt.Sprintf("%d or %d", a, b), func(text string) *setting.Fault {
		if setting.Number(field, a, a).Read(text) != nil && setting.Number(field, b, b).Read(text) != nil {
			return setting.Fail("give %d or %d", a, b)
		}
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

// tags drops those that would change whose the balancer is, or that AWS would refuse.
func tags(field *map[string]string) setting.Type {
	const longestKey, longestValue = 127, 256
	return setting.Trimmed(setting.PairSyntax, func(text string) (f *setting.Fault) {
		*field = setting.SplitPairs(text)
		for _, key := range slices.Sorted(maps.Keys(*field)) {
			switch {
			case strings.HasPrefix(strings.ToLower(key), "aws:"), len([]rune(key)) > longestKey, len([]rune((*field)[key])) > longestValue:
				f = setting.Doubt.Faultf("AWS refuses the tag %s: a key has at most %d characters and no aws: prefix, and a value at most %d", setting.Quote(key), longestKey, longestValue)
			case key == "kubernetes.io/service-name", strings.HasPrefix(key, "tropopause.dev/"):
				if f == nil {
					f = setting.Warning.Faultf("the tag %s is the manager's own: remove it", setting.Quote(key))
				}
			default:
				continue
			}
			delete(*field, key)
		}
		return f
	})
}

func targetGroupAttributes(field *map[string]string) setting.Type {
	known := []string{PreserveClientIP, ProxyProtocolV2}
	return setting.Trimmed(setting.PairSyntax, func(text string) *setting.Fault {
		attributes := setting.SplitPairs(text)
		for _, key := range slices.Sorted(maps.Keys(attributes)) {
			if !slices.Contains(known, key) {
				return setting.Fail("unknown attribute %s: %s", setting.Quote(key), suggest.Hint(key, known))
			}
			if attributes[key] = strings.ToLower(attributes[key]); attributes[key] != "true" && attributes[key] != "false" {
				return setting.Fail("set %s to true or false", key)
			}
		}
		*field = attributes
		return nil
	})
}

func certificate(field *string) setting.Type {
	return setting.Trimmed("an ARN", func(text string) *setting.Fault {
		if !strings.HasPrefix(text, "arn:") || strings.Count(text, "arn:") > 1 {
			return setting.Fail("give the ARN of one ACM or IAM certificate")
		}
		*field = text
		return nil
	})
}

func tlsPorts(field *[]string) setting.Type {
	return setting.Trimmed("`*`, or port numbers and names with commas", func(text string) *setting.Fault {
		if text != "*" {
			*field = setting.Items(strings.ToLower(text))
		}
		return nil
	})
}

func star(field *bool) setting.Type {
	return setting.Trimmed("`*`", func(text string) *setting.Fault {
		if text != "*" {
			return setting.Fail(`give "*", or remove the annotation`)
		}
		*field = true
		return nil
	})
}

func probePort(field *string) setting.Type {
	return setting.Trimmed("a port or `"+TrafficPort+"`", func(text string) *setting.Fault {
		var port int32
		switch {
		case strings.EqualFold(text, TrafficPort):
			*field = TrafficPort
		case setting.Number(&port, 1, 65535).Read(text) == nil:
			*field = strconv.Itoa(int(port))
		default:
			return setting.Fail("give a port from 1 to 65535, or %s", TrafficPort)
		}
		return nil
	})
}

// backendProtocol is read after the certificate. Falling back to tcp on a classic balancer's
// TLS ports would send plain text to pods that expect TLS.
func backendProtocol(s *Settings) setting.Type {
	strict := setting.OneOf(&s.BackendProtocol, "tcp", "ssl", "http", "https")
	return setting.Exact(strict.Syntax, func(text string) *setting.Fault {
		if s.Kind == Classic && s.Certificate != "" {
			return strict.Read(text)
		}
		return setting.OutOfRangeIs(setting.Warning, strict).Read(text)
	})
}

// internal keeps the official reading even where it surprises, since any other would
// turn a private balancer public when it is made again.
func internal(field *bool) setting.Type {
	return setting.Exact("`true` or `false`", func(text string) *setting.Fault {
		*field = text != "" && text != "false"
		if *field && setting.Negative(text) {
			return setting.Warning.Faultf(`that counts as true: for a public balancer, write exactly "false"`)
		}
		return nil
	})
}

// balancerType only checks. The type is read first, since other checks depend on it.
func balancerType() setting.Type {
	known := []string{"nlb", "external", "nlb-ip"}
	return setting.Exact("`"+strings.Join(known, "`, `")+"`", func(text string) *setting.Fault {
		if slices.Contains(known, text) || slices.Contains([]string{"", "classic", "clb", "elb"}, strings.ToLower(text)) {
			return nil
		}
		return setting.Doubt.Faultf("that would mean a classic balancer: %s", suggest.Hint(strings.TrimSpace(text), known))
	})
}
