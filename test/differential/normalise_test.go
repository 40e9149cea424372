package differential

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// state is a scenario's objects, less all that is left to chance. Those with
// generated names share a key. An event is only a key, however often it was recorded.
type state map[string][]object

func (s state) only(pattern string) state {
	s = maps.Clone(s)
	maps.DeleteFunc(s, func(key string, _ []object) bool { return !matches(pattern, key) })
	return s
}

func encode(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It came from JSON.
	return strings.TrimSpace(out.String())
}

func normalise(h history, ca string) state {
	s, names, objects := state{}, aliasesIn(h), h.end()
	names.whole[ca] = "<the cluster's authority>"
	// Whether an event beats the deletion of its namespace is chance.
	keepsEvents := false
	for ref, o := range objects {
		keepsEvents = keepsEvents || matches("Namespace/*", ref) && !isDeleted(o)
	}
	for ref, o := range objects {
		if text(o, "kind") != "Event" {
			key := names.rewrite(ref)
			s[key] = append(s[key], names.normalise("", decodeCredentials(withoutCounters(o))).(object))
		} else if keepsEvents {
			s[fmt.Sprintf("Event %s %s from %s about %s/%s", o["type"], o["reason"], cmp.Or(text(o, "source.component"), text(o, "reportingComponent")),
				text(o, "involvedObject.kind"), names.rewrite(text(o, "involvedObject.name")))] = []object{{}}
		}
	}
	return s
}

// withoutCounters drops what counts the writes that an object took.
func withoutCounters(o object) object {
	o = runtime.DeepCopyJSON(o)
	if status := fieldAs[object](o, "status"); status["observedGeneration"] != nil {
		status["observedGeneration"] = fmt.Sprint("<behind by ", number(o, "metadata.generation")-number(status, "observedGeneration"), ">")
	}
	delete(fieldAs[object](o, "metadata"), "generation")
	return o
}

// aliases say what each random string stands for, so that one in the wrong place still shows.
type aliases struct {
	// whole has UIDs, addresses and generated names.
	whole map[string]string
	// hashes has those of templates, which are also parts of names.
	hashes *strings.Replacer
}

func aliasesIn(h history) aliases {
	whole, hashes, left := map[string]string{}, map[string]string{}, h.end()
	for _, c := range h {
		o, name := c.object, text(c.object, "metadata.name")
		if prefix := text(o, "metadata.generateName"); prefix != "" {
			whole[name] = prefix + "#"
			name = prefix + "#"
		}
		// Otherwise a reference to a pod that is gone would pass for one to its replacement.
		if text(left[refOf(o)], "metadata.uid") != text(o, "metadata.uid") {
			name = "a former " + name
		}
		whole[text(o, "metadata.uid")] = "<UID of " + name + ">"
		addresses := slices.Clone(items(o, "spec.clusterIPs"))
		for _, address := range items(o, "status.podIPs") {
			addresses = append(addresses, field(address, "ip"))
		}
		for _, address := range addresses {
			if parsed, err := netip.ParseAddr(address.(string)); err == nil {
				whole[address.(string)] = fmt.Sprintf("<%d-bit address of %s>", parsed.BitLen(), name)
			}
		}
		for _, block := range items(o, "spec.podCIDRs") {
			prefix := netip.MustParsePrefix(block.(string))
			// The cluster's ranges have these lengths.
			within, _ := prefix.Addr().Prefix(map[int]int{32: 12, 128: 52}[prefix.Addr().BitLen()])
			whole[block.(string)] = fmt.Sprintf("<a /%d in %s>", prefix.Bits(), within)
		}
		switch text(o, "kind") {
		case "ReplicaSet":
			hashes[text(o, "metadata.labels.pod-template-hash")] = describeTemplate(field(o, "spec.template"))
		case "ControllerRevision":
			hashes[text(o, "metadata.labels.controller-revision-hash")] = describeTemplate(field(o, "data.spec.template"))
			hashes[wrap(o).GetLabels()["controller.kubernetes.io/hash"]] = describeTemplate(field(o, "data.spec.template"))
		}
	}
	delete(hashes, "")
	var pairs []string
	for hash, alias := range hashes {
		pairs = append(pairs, hash, alias)
	}
	return aliases{whole, strings.NewReplacer(pairs...)}
}

func describeTemplate(template any) string {
	digest := crc32.ChecksumIEEE([]byte(encode([]any{field(template, "spec"), field(template, "metadata.annotations")})))
	return fmt.Sprintf("<%s %04x>", text(template, "spec.containers.0.image"), digest&0xffff)
}

var word = regexp.MustCompile(`[a-z0-9][a-z0-9-]+`)

func (a aliases) rewrite(s string) string {
	if _, err := time.Parse(time.RFC3339, s); err == nil {
		return "<time>"
	}
	if alias, ok := a.whole[s]; ok {
		return a.hashes.Replace(alias)
	}
	return a.hashes.Replace(word.ReplaceAllStringFunc(s, func(w string) string { return cmp.Or(a.whole[w], w) }))
}

// normalise rewrites a value in place.
func (a aliases) normalise(name string, value any) any {
	switch value := value.(type) {
	case string:
		if name == "resourceVersion" {
			return "<revision>"
		}
		return a.rewrite(value)
	case object:
		for key, inner := range value {
			value[key] = a.normalise(key, inner)
		}
	case []any:
		for i, inner := range value {
			value[i] = a.normalise("", inner)
		}
		// The order of these means nothing.
		if slices.Contains([]string{"conditions", "taints", "subsets", "addresses", "notReadyAddresses", "endpoints", "ports", "finalizers"}, name) {
			slices.SortFunc(value, func(a, b any) int {
				return cmp.Or(strings.Compare(text(a, "type"), text(b, "type")), strings.Compare(encode(a), encode(b)))
			})
		}
	}
	return value
}

// compare lists the lines that one state has more often than the other, known differences apart.
func compare(known []difference, first, second state) []string {
	lines := [2][]string{first.lines(known), second.lines(known)}
	var diff []string
	for i, sign := range []string{"-", "+"} {
		others := map[string]int{}
		for _, line := range lines[1-i] {
			others[line]++
		}
		for _, line := range lines[i] {
			if others[line]--; others[line] < 0 {
				diff = append(diff, sign+" "+line)
			}
		}
	}
	slices.SortFunc(diff, func(a, b string) int { return strings.Compare(a[1:], b[1:]) })
	return diff
}

// lines has one for each object, and one for each of its values.
func (s state) lines(known []difference) (lines []string) {
	for key, objects := range s {
		known := slices.DeleteFunc(slices.Clone(known), func(d difference) bool { return !matches(d.object, key) })
		var described [][]string
		for _, o := range objects {
			described = append(described, slices.DeleteFunc(flatten([]string{""}, "", o), func(line string) bool {
				return slices.ContainsFunc(known, func(d difference) bool { return d.covers(line) })
			}))
		}
		slices.SortFunc(described, slices.Compare)
		for i, values := range described {
			for _, value := range values {
				lines = append(lines, fmt.Sprintf("%s (%d) %s", key, i+1, value))
			}
		}
	}
	return lines
}

// flatten appends lines such as ".status.conditions(Ready).status = True".
func flatten(lines []string, path string, value any) []string {
	switch value := value.(type) {
	case object:
		if len(value) == 0 && path != "" {
			lines = append(lines, path+" = {}")
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			lines = flatten(lines, path+"."+key, value[key])
		}
	case []any:
		for i, item := range value {
			lines = flatten(lines, fmt.Sprintf("%s(%s)", path, cmp.Or(text(item, "type"), fmt.Sprint(i))), item)
		}
	case nil:
	default:
		lines = append(lines, fmt.Sprint(path, " = ", value))
	}
	return lines
}
