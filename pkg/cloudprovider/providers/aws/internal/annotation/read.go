package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/suggest"
)

// longestValue is well above fifty tags of the greatest size.
const longestValue = 32 << 10

// Read never fails: a value that is wrong is reported and left at its default.
func Read(annotations map[string]string) Reading {
	r := Reading{Settings: Settings{Kind: Classic}}
	switch annotations[Prefix+"type"] {
	case "external", "nlb-ip":
		r.HandedOff = true
		return r
	case "nlb":
		r.Kind = Network
	}
	var known []string
	for _, d := range declarations(&r.Settings) {
		known = append(known, d.name)
		key := Prefix + d.name
		switch text, present := annotations[key]; {
		case !present:
		case len(text) > longestValue:
			r.report(failure, "%s is longer than the limit of %d bytes", key, longestValue)
		case d.only != "" && d.only != r.Kind:
			r.report(d.misplaced, "%s is only for %s balancers, and this is a %s one: remove it", key, d.only, r.Kind)
		default:
			r.reportValue(key, text, d.value.read(text))
		}
	}
	r.reportValue(ApplyAll, annotations[ApplyAll], boolean(&r.ApplyAll).read(annotations[ApplyAll]))
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		r.checkKey(key, annotations[key], known)
	}
	r.checkTogether()
	r.Official = officialReading(r.Settings, annotations)
	return r
}

func (r *Reading) report(s severity, format string, args ...any) {
	findings := map[severity]*[]string{warning: &r.Warnings, doubt: &r.Doubts, failure: &r.Errors}[s]
	*findings = append(*findings, fmt.Sprintf(format, args...))
}

func (r *Reading) reportValue(key, text string, f *fault) {
	if f != nil {
		r.report(f.severity, "%s is %s: %s", key, quote(text), f.text)
	}
}

// quote keeps a user's text short and on one line.
func quote(text string) string {
	const longest = 80
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "..."
	}
	return strconv.Quote(text)
}

func (r *Reading) checkTogether() {
	if r.AccessLog && r.LogBucket == "" {
		r.report(doubt, "%saccess-log-enabled is true: set %saccess-log-s3-bucket-name too", Prefix, Prefix)
	}
	if r.Kind == Network && strings.HasPrefix(r.BackendProtocol, "http") {
		r.report(warning, "%sbackend-protocol is %q, but a network balancer passes TCP on as it is: write tcp or ssl", Prefix, r.BackendProtocol)
	}
	if len(r.ElasticIPs) > 0 && r.Internal {
		r.report(doubt, "%seip-allocations is for public balancers, and this one is internal: remove it", Prefix)
	}
	if len(r.PrivateIPs) > 0 && !r.Internal {
		r.report(doubt, "%sprivate-ipv4-addresses is for internal balancers: set %sinternal to true, or remove it", Prefix, Prefix)
	}
}

// checkKey reports a key that was probably meant for this provider and is none of its own.
// It is a doubt if ignoring the key would leave the balancer more open than was meant.
func (r *Reading) checkKey(key, text string, known []string) {
	const family, sourceRanges = "load-balancer-", v1.AnnotationLoadBalancerSourceRangesKey
	name, prefixed := strings.CutPrefix(key, Prefix)
	if prefixed && slices.Contains(known, name) || key == sourceRanges || key == ApplyAll {
		return
	}
	if !prefixed {
		// The slip may be in the prefix. Other clouds' keys differ by more than a slip.
		_, name, _ = strings.Cut(strings.ToLower(key), "/")
		name = strings.Replace(name, "loadbalancer-", family, 1)
		var ours bool
		if name, ours = strings.CutPrefix(name, "aws-"+family); !ours {
			if name, ours = strings.CutPrefix(name, family); !ours || !near(name, "source-ranges") {
				return
			}
		}
	}

	s, fix := warning, "remove it"
	if nearest, ok := suggest.Nearest(name, known); ok {
		fix = fmt.Sprintf("did you mean %s%s?", Prefix, nearest)
	}
	switch {
	case near(name, "source-ranges"):
		s, fix = doubt, fmt.Sprintf("did you mean %s?", sourceRanges)
	case r.Internal:
	case (near(name, "internal") || near(name, "private")) && !negative(text), near(name, "scheme") && near(text, "internal"):
		s, fix = doubt, fmt.Sprintf("for a private balancer, set %sinternal to true; for a public one, remove it", Prefix)
	}
	r.report(s, "unknown annotation %s: %s", key, fix)
}

func near(typed, name string) bool {
	_, ok := suggest.Nearest(strings.TrimSpace(typed), []string{name})
	return ok
}

// officialReading trims nothing, minds letter case, and cuts a tag's value at its first "=".
func officialReading(s Settings, annotations map[string]string) Settings {
	if annotations[Prefix+"backend-protocol"] != s.BackendProtocol {
		s.BackendProtocol = ""
	}
	if ports := annotations[Prefix+"ssl-ports"]; ports != "" && ports != "*" {
		s.TLSPorts = strings.Split(ports, ",")
	}
	if len(s.Tags) > 0 {
		ours := s.Tags
		s.Tags = map[string]string{}
		for _, item := range items(annotations[Prefix+"additional-resource-tags"]) {
			key, value, _ := strings.Cut(item, "=")
			if _, kept := ours[strings.TrimSpace(key)]; kept {
				s.Tags[key], _, _ = strings.Cut(value, "=")
			}
		}
	}
	return s
}
