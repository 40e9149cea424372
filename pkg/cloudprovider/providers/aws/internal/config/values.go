package config

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/suggest"
)

var (
	regionOfZone = regexp.MustCompile(`^([a-zA-Z]+-)+\d+`)
	zoneName     = regexp.MustCompile(`^([a-z]+-){2,}\d+[a-z]$`)
	hostLabels   = regexp.MustCompile(`^[\w.-]+$`)
	arnAccount   = regexp.MustCompile(`^arn:[^:]*:[^:]*:[^:]*:([^:]*):.+$`)
)

// normalize checks that an entry is of the kind, and spells it in one way.
func (k Kind) normalize(e entry) (string, error) {
	switch {
	case k == Bool:
		switch word := strings.ToLower(e.text); {
		case e.bare, slices.Contains([]string{"true", "yes", "on", "1"}, word):
			return "true", nil
		case slices.Contains([]string{"false", "no", "off", "0"}, word):
			return "false", nil
		}
		return "", errors.New("must be true or false")
	case e.bare && k != List:
		return "", errors.New("has no value; add = and a value, or remove the line")
	case k == Integer:
		digits, base := strings.TrimSpace(e.text), 10
		// A leading zero does not mean octal.
		if strings.HasPrefix(strings.TrimPrefix(digits, "-"), "0x") {
			base = 0
		}
		n, err := strconv.ParseInt(digits, base, 32)
		if err != nil {
			return "", errors.New("must be a whole number, such as 10256")
		}
		return strconv.FormatInt(n, 10), nil
	}
	return e.text, nil
}

func (v *value) isTrue() bool { return v.text == "true" }

func (r *reader) zone(v *value) {
	r.settings.Region = regionOfZone.FindString(v.text)
	if v.text != "" && r.settings.Region == "" {
		r.Fail(v.line, "Zone: must start with its region, as us-east-1a does; or set Region instead")
	}
}

func (r *reader) region(v *value) {
	if zone, ok := r.written("Zone"); ok {
		if v.text != "" && r.settings.Region != "" && v.text != r.settings.Region {
			r.Warn(v.line, "Region is ignored, since Zone on line %d is in another region; remove one of the two", zone.line)
		}
		v.text, v.source = r.settings.Region, fmt.Sprintf("Zone, line %d", zone.line)
		return
	}
	switch {
	case v.text == "":
		v.source = "instance metadata"
	// A cloud with endpoints of its own names its regions as it likes.
	case !hostLabels.MatchString(v.text), zoneName.MatchString(v.text) && len(r.overrides) == 0:
		r.Fail(v.line, "Region: must be the name of a region, such as us-east-1; a zone belongs in Zone")
	}
	r.settings.Region = v.text
}

func (r *reader) legacyClusterID(v *value) {
	r.settings.ClusterID, r.settings.LegacyClusterTag = v.text, v.text != ""
}

func (r *reader) clusterID(v *value) {
	legacy, hasLegacy := r.written("KubernetesClusterTag")
	switch {
	case hasLegacy && v.text == "":
		v.text, v.source = legacy.text, fmt.Sprintf("KubernetesClusterTag, line %d", legacy.line)
	case hasLegacy && v.text != legacy.text:
		r.Fail(v.line, "KubernetesClusterID: differs from KubernetesClusterTag on line %d; make them equal, or remove one", legacy.line)
	case v.text == "":
		v.source = "the tags of the manager's instance"
	}
	r.settings.ClusterID = v.text
}

// RoleAccount returns the account that RoleARN is in.
func (s Settings) RoleAccount() string {
	if match := arnAccount.FindStringSubmatch(s.RoleARN); match != nil {
		return match[1]
	}
	return ""
}

func (r *reader) roleARN(v *value) {
	if v.text != "" && !arnAccount.MatchString(v.text) {
		r.Fail(v.line, "RoleARN: must be an ARN, such as arn:aws:iam::111122223333:role/name")
	}
	r.settings.RoleARN = v.text
}

func (r *reader) sourceARN(v *value) {
	switch {
	case v.text == "":
	case r.settings.RoleARN == "":
		r.Warn(v.line, "SourceARN is ignored without RoleARN; set that too, or remove the line")
		v.useDefault()
	case !arnAccount.MatchString(v.text):
		r.Fail(v.line, "SourceARN: must be an ARN, such as arn:aws:eks:us-east-1:111122223333:cluster/name")
	}
	r.settings.SourceARN = v.text
}

func (r *reader) subnet(v *value) {
	// Files carry a placeholder here, only to make the official manager heed VPC.
	if v.text != "" && !strings.HasPrefix(v.text, "subnet-") {
		r.FailIf(false, v.line, "SubnetID: must be an ID that starts with subnet-")
		v.useDefault()
	}
	r.settings.SubnetID = v.text
}

func (r *reader) vpc(v *value) {
	heededOfficially := r.settings.ClusterID != "" && (r.settings.SubnetID != "" || r.settings.RoleARN != "")
	if v.text != "" && !strings.HasPrefix(v.text, "vpc-") {
		r.FailIf(heededOfficially, v.line, "VPC: must be an ID that starts with vpc-")
		v.useDefault()
	}
	switch {
	case v.text == "":
		v.source = "the manager's instance"
	case r.settings.ClusterID == "":
		v.source = fmt.Sprintf("line %d, unless the manager's instance is in another", v.line)
	case !heededOfficially:
		v.source = fmt.Sprintf("line %d, which the official manager ignores", v.line)
	}
	r.settings.VPC = v.text
}

// resourceID keeps a malformed ID. Its loop may be off, and if not it had better fail than
// fall back to another resource.
func (r *reader) resourceID(v *value, prefix string) string {
	if v.text != "" && !strings.HasPrefix(v.text, prefix) {
		r.Warn(v.line, "%s: must be an ID that starts with %s; calls that use it will fail", v.key.Name, prefix)
	}
	return v.text
}

func (r *reader) families(v *value) {
	known := map[string]v1.IPFamily{"ipv4": v1.IPv4Protocol, "ipv6": v1.IPv6Protocol}
	var names []string
	var badLines []int
	for _, item := range v.items {
		words := strings.FieldsFunc(strings.ToLower(item.text), func(c rune) bool { return strings.ContainsRune(","+blanks, c) })
		if len(words) == 0 || slices.ContainsFunc(words, func(word string) bool { return known[word] == "" }) {
			badLines = append(badLines, item.line)
			continue
		}
		if words[0] != item.text {
			r.Warn(item.line, "NodeIPFamilies: read as %.10s, but the official manager skips this line; write one family to a line, in lower case",
				strings.Join(words, ", "))
		}
		for _, word := range words {
			if !slices.Contains(names, word) {
				names = append(names, word)
				r.settings.NodeIPFamilies = append(r.settings.NodeIPFamilies, known[word])
			}
		}
	}
	for _, line := range badLines {
		r.FailIf(len(names) == 0, line, "NodeIPFamilies: must be ipv4 or ipv6")
	}
	v.text = strings.Join(names, ", ")
}

func (r *reader) topologyTypes(v *value) {
	var err error
	if r.settings.TopologyTypes, err = regexp.Compile(v.text); err != nil {
		reason := syntax.ErrInternalError
		if syntaxErr, ok := errors.AsType[*syntax.Error](err); ok {
			reason = syntaxErr.Code
		}
		r.Fail(v.line, "%s: must be a regular expression in Go's syntax (%s)", v.key.Name, reason)
	}
}

func (r *reader) oneOf(v *value, allowed ...string) string {
	if v.text != "" && !slices.Contains(allowed, v.text) {
		r.Fail(v.line, "%s: unknown value; %s", v.key.Name, suggest.Hint(v.text, allowed))
	}
	return v.text
}

func (r *reader) probePort(v *value) {
	port, err := strconv.ParseUint(v.text, 10, 16)
	if err != nil {
		r.FailIf(r.settings.Balancers.SharedProbe, v.line, "%s: must be from 1 to 65535, or 0 for the default", v.key.Name)
	}
	if err != nil || port == 0 {
		v.useDefault()
		port, _ = strconv.ParseUint(v.text, 10, 16)
	}
	r.settings.Balancers.SharedProbePort = int32(port)
}

func (r *reader) probePath(v *value) {
	if !strings.HasPrefix(v.text, "/") {
		r.FailIf(r.settings.Balancers.SharedProbe, v.line, "%s: must start with /", v.key.Name)
		v.useDefault()
	}
	r.settings.Balancers.SharedProbePath = v.text
}
