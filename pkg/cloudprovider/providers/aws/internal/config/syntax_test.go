package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestValuesFollowGitConfig(t *testing.T) {
	for written, want := range map[string]string{
		"a":                 "a",
		" \t a  b \t":       "a  b",
		"a # comment":       "a",
		"a;comment":         "a",
		`"a # b ; c" ; d`:   "a # b ; c",
		`" a "`:             " a ",
		`a" b "c`:           "a b c",
		`a ""`:              "a ",
		`"\"\\\n\t"`:        "\"\\\n\t",
		`a\"b`:              `a"b`,
		"a=b":               "a=b",
		"a\\\n  b":          "a  b",
		"a \\\n":            "a ",
		"a\\\n[Global]":     "a[Global]",
		"é # a \"quote\\\n": "é",
	} {
		if got, _ := parse(t, "[ global ] ; comment\n\tKUBERNETESclusterid="+written); got.ClusterID != want {
			t.Errorf("%q reads as %q, want %q", written, got.ClusterID, want)
		}
	}
}

func TestMalformedLinesAreRefused(t *testing.T) {
	for _, line := range []string{
		`a = "b`, `a = b\n`, `a = b\\`, `a = "\x"`, `a = "b\`, `a = b\`, "a b", "= b", "1a = b", "a_b = c", "a.b = c",
		"[]", "[a", "[a] b = c", "[a b]", "[a.b]", `[a ""]`, `[a "b]`, `[a "\n"]`,
	} {
		if _, _, err := Parse(strings.NewReader("[Global]\n" + line)); err == nil || !strings.HasPrefix(err.Error(), "line 2: ") {
			t.Errorf("%q gives %v", line, err)
		}
	}
}

func TestBoolsIntegersAndLists(t *testing.T) {
	for written, want := range map[string]bool{"": true, "=YES": true, "=on": true, "=1": true, `="True"`: true, "=no": false, "=Off": false, "=0": false} {
		if got, _ := parse(t, "[Global]\nDisableSecurityGroupIngress"+written); got.Balancers.LeaveNodeGroups != want {
			t.Errorf("%q is not %t", written, want)
		}
	}
	const port = "[Global]\nClusterServiceSharedLoadBalancerHealthProbePort="
	for written, want := range map[string]int32{"80": 80, "010": 10, "0xfF": 255, `" 80 "`: 80, "+80": 80, "0": 10256} {
		if got, _ := parse(t, port+written); got.Balancers.SharedProbePort != want {
			t.Errorf("%q reads as %d, want %d", written, got.Balancers.SharedProbePort, want)
		}
	}
	for _, text := range []string{port, port + "8 0", port + "1.5", port + "2147483648", "[Tropopause]\nSharedNodeRule="} {
		if _, _, err := Parse(strings.NewReader(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	got, _ := parse(t, "[Global]\nNodeIPFamilies=ipv4\nNodeIPFamilies\nNodeIPFamilies=ipv6\n[Tropopause]\n[Global]\nNodeIPFamilies=ipv4\nNodeIPFamilies=ipv6")
	if want := []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol}; !slices.Equal(got.NodeIPFamilies, want) {
		t.Errorf("got %v, want %v", got.NodeIPFamilies, want)
	}
}

func TestQuotedValuesLoadUnchanged(t *testing.T) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)
	letters := rapid.OneOf(rapid.SampledFrom([]rune("\\\"\n\t #;=[]nt")), rapid.Rune().Filter(func(r rune) bool { return r != 0 && r != '\r' }))
	proptest.Check(t, func(t *rapid.T) {
		want := rapid.StringOf(letters).Draw(t, "value")
		after := rapid.SampledFrom([]string{"", " ", "\n", " # \"", ";\\"}).Draw(t, "after")
		got, _, err := Parse(strings.NewReader("[Global]\nKubernetesClusterID = \"" + escape.Replace(want) + `"` + after))
		if err != nil || got.ClusterID != want {
			t.Fatalf("got %q, %v", got.ClusterID, err)
		}
	})
}

func TestAnyTextGivesUsableSettingsOrLines(t *testing.T) {
	var names []string
	for _, s := range sections {
		names = append(names, s.keyNames()...)
	}
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"", `"`, `\`, "#", "[", "]", "=", ",", "0", "0x", "-1", "ipv4", "ipv6", "Shared", "EC2", "https://h", "vpc-1", "us-east-1a", "\xff",
	}))
	line := rapid.Custom(func(t *rapid.T) string {
		start := rapid.SampledFrom(names).Draw(t, "key") + "="
		start = rapid.SampledFrom([]string{start, start, start, "", "[Tropopause]", `[ServiceOverride "`}).Draw(t, "start")
		return start + strings.Join(rapid.SliceOfN(piece, 0, 2).Draw(t, "rest"), "")
	})
	numbered := regexp.MustCompile(`^(line \d+: .+\n)+$`)
	proptest.Check(t, func(t *rapid.T) {
		texts := []string{strings.Join(rapid.SliceOfN(line, 0, 6).Draw(t, "lines"), "\n")}
		// Most files of many lines are refused, so each key also meets a value alone.
		value := piece.Draw(t, "value")
		for _, name := range names {
			texts = append(texts, name+"="+value)
		}
		for _, text := range texts {
			got, _, err := Parse(strings.NewReader("[Global]\n" + text))
			switch {
			case err != nil && !numbered.MatchString(err.Error()+"\n"):
				t.Fatalf("a mistake in %q has no line: %v", text, err)
			case err == nil && (len(got.NodeIPFamilies) == 0 || got.TopologyTypes == nil || got.Balancers.SharedProbePort == 0):
				t.Fatalf("%q gives unusable settings: %+v", text, got)
			}
		}
	})
}
