package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/internal/suggest"
)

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
		case d.only != "" && d.only != r.Kind:
			r.Report(d.misplaced, "%s is only for %s balancers, and this is a %s one: remove it", key, d.only, r.Kind)
		default:
			r.Read(key, text, d.value)
		}
	}
	r.Read(ApplyAll, annotations[ApplyAll], setting.Boolean(&r.ApplyAll))
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		r.checkKey(key, annotations[key], known)
		r.CheckOwnKey(key, ApplyAll)
	}
	r.checkTogether()
	r.Official = officialReading(r.Settings, annotations)
	return r
}

func (r *Reading) checkTogether() {
	if r.AccessLog && r.LogBucket == "" {
		r.Report(setting.Doubt, "%saccess-log-enabled is true: set %saccess-log-s3-bucket-name too", Prefix, Prefix)
	}
	if r.Kind == Network && strings.HasPrefix(r.BackendProtocol, "http") {
		r.Report(setting.Warning, "%sbackend-protocol is %q, but a network balancer passes TCP on as it is: write tcp or ssl", Prefix, r.BackendProtocol)
	}
	if len(r.ElasticIPs) > 0 && r.Internal {
		r.Report(setting.Doubt, "%seip-allocations is for public balancers, and this one is internal: remove it", Prefix)
	}
	if len(r.PrivateIPs) > 0 && !r.Internal {
		r.Report(setting.Doubt, "%sprivate-ipv4-addresses is for internal balancers: set %sinternal to true, or remove it", Prefix, Prefix)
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
			if name, ours = strings.CutPrefix(name, family); !ours || !setting.Near(name, "source-ranges") {
				return
			}
		}
	}

	s, fix := setting.Warning, "remove it"
	if nearest, ok := suggest.Nearest(name, known); ok {
		fix = fmt.Sprintf("did you mean %s%s?", Prefix, nearest)
	}
	switch {
	case setting.Near(name, "source-ranges"):
		s, fix = setting.Doubt, fmt.Sprintf("did you mean %s?", sourceRanges)
	case r.Internal:
	case (setting.Near(name, "internal") || setting.Near(name, "private")) && !setting.Negative(text), setting.Near(name, "scheme") && setting.Near(text, "internal"):
		s, fix = setting.Doubt, fmt.Sprintf("for a private balancer, set %sinternal to true; for a public one, remove it", Prefix)
	}
	r.Report(s, "unknown annotation %s: %s", key, fix)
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
		for _, item := range setting.Items(annotations[Prefix+"additional-resource-tags"]) {
			key, value, _ := strings.Cut(item, "=")
			if _, kept := ours[strings.TrimSpace(key)]; kept {
				s.Tags[key], _, _ = strings.Cut(value, "=")
			}
		}
	}
	return s
}
