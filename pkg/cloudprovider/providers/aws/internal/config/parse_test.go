package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var byPattern = cmp.Transformer("pattern", (*regexp.Regexp).String)

func defaults() Settings {
	return Settings{
		NodeIPFamilies: []v1.IPFamily{v1.IPv4Protocol},
		TopologyTypes:  regexp.MustCompile(`^(hpc|trn|p)[0-9]+[a-z]*(-[a-z0-9]+)?\.[0-9a-z]*$`),
		Balancers:      Balancers{SharedProbePort: 10256, SharedProbePath: "/healthz", SharedNodeRule: true},
	}
}

func parse(t *testing.T, text string) (Settings, cloudprovider.ConfigReport) {
	t.Helper()
	settings, report, err := Parse(strings.NewReader(text))
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return settings, report
}

// wantLines checks that each line starts with the first part of its pattern, and has the others.
func wantLines(t *testing.T, got []string, patterns ...string) {
	t.Helper()
	matches := func(line, pattern string) bool {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*")).MatchString(line)
	}
	if !slices.EqualFunc(got, patterns, matches) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(patterns, "\n"))
	}
}

func overrideText(name, service, region, url string) string {
	return fmt.Sprintf("[ServiceOverride %q]\nService = %s\nRegion = %s\nURL = %s\nSigningRegion = %[3]s\n", name, service, region, url)
}

func TestNoFileAndEmptyFilesGiveTheDefaults(t *testing.T) {
	none, _, err := Parse(nil)
	if diff := cmp.Diff(defaults(), none, byPattern); err != nil || diff != "" {
		t.Errorf("no file: %v\n%s", err, diff)
	}
	for _, text := range []string{"", "\n\n", "# nothing\n[global]", "[Global]\nRegion =\nClusterServiceSharedLoadBalancerHealthProbePath = \"\""} {
		got, report := parse(t, text)
		if diff := cmp.Diff(defaults(), got, byPattern); diff != "" || report.Warnings != nil {
			t.Errorf("%q: %q\n%s", text, report.Warnings, diff)
		}
	}
}

func TestFilesInUseReadTheSameHoweverSaved(t *testing.T) {
	files := map[string]func(*Settings){
		"installer": func(s *Settings) {
			s.NodeIPFamilies = []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol}
			s.Balancers.LeaveNodeGroups, s.Balancers.ClassicGroup = true, "sg-05d1c2b3a49586770"
		},
		"by-hand": func(s *Settings) {
			s.Region, s.ClusterID, s.LegacyClusterTag = "us-west-2", "shop", true
			s.VPC, s.SubnetID, s.RouteTableID = "vpc-0918273645abcde00", "subnet-07e6d5c4b3a291800", "rtb-0c1d2e3f405162738"
		},
		"numbered": func(s *Settings) {
			s.Balancers.ManagedNetworkGroups, s.Balancers.SharedProbe = true, true
			s.Endpoints = []Endpoint{
				{STS, "us-gov-east-1", "https://tokens.gov.example", "us-gov-east-1", ""},
				{Classic, "us-gov-east-1", "https://balancers.gov.example", "us-gov-east-1", ""},
				{Network, "us-gov-east-1", "https://balancers.gov.example", "us-gov-east-1", ""},
			}
		},
		"other-account": func(s *Settings) {
			s.Region, s.ClusterID, s.VPC = "eu-north-1", "tenant-7", "vpc-0f0e0d0c0b0a09080"
			s.RoleARN, s.SourceARN = "arn:aws:iam::444455556666:role/tenant-7", "arn:aws:eks:eu-north-1:444455556666:cluster/tenant-7"
			s.TopologyTypes = regexp.MustCompile(`^g6\.`)
			s.Balancers = Balancers{SharedProbePort: 10000, SharedProbePath: "/livez"}
			s.Endpoints = []Endpoint{{EC2, "eu-north-1", "https://compute.private.example:8443/api", "private-1", "compute"}}
		},
	}
	for name, edit := range files {
		data, err := os.ReadFile("testdata/" + name + ".conf")
		if err != nil {
			t.Fatal(err)
		}
		want := defaults()
		edit(&want)
		windows := "\ufeff" + strings.ReplaceAll(string(data), "\n", "\r\n")
		var wide []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for form, text := range map[string]string{"clean": string(data), "BOM and CRLF": windows, "UTF-16": string(wide)} {
			got, report := parse(t, text)
			if diff := cmp.Diff(want, got, byPattern); diff != "" || report.Warnings != nil {
				t.Errorf("%s, %s: %q\n%s", name, form, report.Warnings, diff)
			}
		}
	}
}

func TestWhatTheOfficialManagerToleratesOnlyWarns(t *testing.T) {
	both := func(s *Settings) { s.NodeIPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} }
	for _, c := range []struct {
		lines, warning string
		edit           func(*Settings)
	}{
		{"NodeIPFamilies = ipv4,ipv6", "line 2: NodeIPFamilies: read as ipv4, ipv6,…one family to a line", both},
		{"NodeIPFamilies = ipv4\nNodeIPFamilies = IPv6", "line 3: NodeIPFamilies: read as ipv6", both},
		{"NodeIPFamilies = ipv4\nNodeIPFamilies = ipv5", "line 3: NodeIPFamilies: must be ipv4 or ipv6 (the value is ignored)", nil},
		{"KubernetesClusterId2 = a", `line 2: unknown key KubernetesClusterId2…did you mean "KubernetesClusterID"?`, nil},
		{"SharedNodeRule = no", `line 2: unknown key SharedNodeRule…"SharedNodeRule" in [Tropopause]`, nil},
		{"Colour = blue", "line 2: unknown key Colour is ignored", nil},
		{"[Gobal]\nRegion = eu-west-1", `line 2: unknown section [Gobal]…did you mean "Global"?`, nil},
		{"[Global \"a\"]\nRegion = eu-west-1", "line 2: the section is ignored…write [Global]", nil},
		{"VPC = <vpc-id>", "line 2: VPC: must be an ID that starts with vpc- (the value is ignored)", nil},
		{"SubnetID = unused", "line 2: SubnetID: must be…(the value is ignored)", nil},
		{"RouteTableID = main", "line 2: RouteTableID: must be an ID that starts with rtb-", func(s *Settings) { s.RouteTableID = "main" }},
		{"SourceARN = x", "line 2: SourceARN is ignored without RoleARN", nil},
		{"ClusterServiceSharedLoadBalancerHealthProbePort = 70000", "line 2: ClusterService…65535…ignored", nil},
		{"ClusterServiceSharedLoadBalancerHealthProbePath = healthz", "line 2: ClusterService…start with /…ignored", nil},
		{"Region = eu-west-1\nZone = eu-west-2b", "line 2: Region is ignored, since Zone on line 3", func(s *Settings) { s.Region = "eu-west-2" }},
		{"Region = ?\nRegion = eu-west-2", "line 2: Region is ignored here, since line 3", func(s *Settings) { s.Region = "eu-west-2" }},
		{overrideText("a", "EC", "r", "https://h"), `line 3: Service: unknown name…did you mean "EC2"?`, nil},
		{overrideText("a", "ec2", "r", "host"), "line 5: URL: must be like…ignored", nil},
		{"Region = q\n" + overrideText("a", "EC2", "r", "host"), "line 5: Region: is not the cluster's", func(s *Settings) { s.Region = "q" }},
	} {
		t.Run(c.lines, func(t *testing.T) {
			want := defaults()
			if c.edit != nil {
				c.edit(&want)
			}
			got, report := parse(t, "[Global]\n"+c.lines)
			wantLines(t, report.Warnings, c.warning)
			if diff := cmp.Diff(want, got, byPattern); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, report, err := Parse(strings.NewReader(`VPC = vpc-1
[Global]
DisableSecurityGroupIngress = maybe
Zone = moon
KubernetesClusterTag = a
KubernetesClusterID = b
RoleARN = admin
SourceARN = cluster
VPC = 12
NodeIPFamilies = ipv5
SupportedTopologyInstanceTypePattern = (
NLBSecurityGroupMode = managed
ClusterServiceLoadBalancerHealthProbeMode = Shared
ClusterServiceSharedLoadBalancerHealthProbePort = 65536
ClusterServiceSharedLoadBalancerHealthProbePath = healthz
ElbSecurityGroup
SubnetID = "subnet-1
RouteTableID: rtb-1
Regoin = x
[Global
[ServiceOverride "short"]
Service = EC2
URL = https://h
` + overrideText("a", "EC2", "r", "h") + overrideText("b", "EC2", "r", "https://h")))
	if err == nil {
		t.Fatal("no error")
	}
	wantLines(t, strings.Split(err.Error(), "\n"),
		"line 1: VPC: …put [Global]",
		"line 3: DisableSecurityGroupIngress: must be true or false",
		"line 4: Zone: …us-east-1a",
		"line 6: KubernetesClusterID: differs from KubernetesClusterTag on line 5",
		"line 7: RoleARN: must be an ARN",
		"line 8: SourceARN: must be an ARN",
		"line 9: VPC: …vpc-",
		"line 10: NodeIPFamilies: must be ipv4 or ipv6",
		"line 11: SupportedTopologyInstanceTypePattern: …missing closing )",
		`line 12: NLBSecurityGroupMode: …did you mean "Managed"?`,
		"line 14: ClusterServiceSharedLoadBalancerHealthProbePort: …65535",
		"line 15: ClusterServiceSharedLoadBalancerHealthProbePath: must start with /",
		"line 16: ElbSecurityGroup: has no value",
		"line 17: SubnetID: a double quote is not closed",
		"line 18: RouteTableID: expected Key = value",
		"line 20: malformed section header",
		"line 21: ServiceOverride: has no Region",
		"line 21: ServiceOverride: has no SigningRegion",
		"line 27: URL: must be like",
		"line 29: ServiceOverride: has the same Service and Region as the one on line 24",
	)
	wantLines(t, report.Warnings, `line 19: unknown key Regoin…"Region"`)
}

func TestAZoneIsNoRegion(t *testing.T) {
	if _, _, err := Parse(strings.NewReader("[Global]\nRegion = us-east-1a")); err == nil || !strings.Contains(err.Error(), "belongs in Zone") {
		t.Errorf("got %v", err)
	}
}

func TestTheMostExactOverrideApplies(t *testing.T) {
	settings, report := parse(t, overrideText("both", "elasticloadbalancing", "r", "https://both")+
		overrideText("lower", "ec2", "r", "https://lower")+
		overrideText("exact", "EC2", "r", "https://exact")+
		overrideText("network", "elasticloadbalancingv2", "r", "https://network")+
		overrideText("far", "Elastic Load Balancing", "far", "https://far")+
		overrideText("metadata", "ec2imds", "any", "http://metadata")+
		overrideText("keys", "KMS", "r", "https://keys"))
	wantLines(t, report.Warnings, "line 6: ServiceOverride is ignored, since the one on line 11")
	for api, want := range map[API]string{EC2: "https://exact", Classic: "https://both", Network: "https://network", Metadata: "http://metadata", STS: ""} {
		if got, _ := settings.Endpoint(api, "r"); got.URL != want {
			t.Errorf("%s is at %q, want %q", api, got.URL, want)
		}
	}
	if got, ok := settings.Endpoint(Network, "far"); ok {
		t.Errorf("the classic API's own name also set %v", got)
	}
}

func TestTheReportSaysWhereEachValueComesFrom(t *testing.T) {
	_, report := parse(t, "[Global]\nZone = eu-west-1a\nDisableSecurityGroupIngress\nKubernetesClusterTag = \"a\\nb\"\n"+
		overrideText("a", "ec2", "eu-west-1", "https://h"))
	for _, want := range []cloudprovider.Setting{
		{Name: "Global.Region", Value: "eu-west-1", Source: "Zone, line 2"},
		{Name: "Global.DisableSecurityGroupIngress", Value: "true", Source: "line 3"},
		{Name: "Global.KubernetesClusterID", Value: `"a\nb"`, Source: "KubernetesClusterTag, line 4"},
		{Name: "Global.VPC", Source: "the manager's instance"},
		{Name: "Global.NodeIPFamilies", Value: "ipv4", Source: "default"},
		{Name: "Tropopause.SharedNodeRule", Value: "true", Source: "default"},
		{Name: "ServiceOverride[EC2].URL", Value: "https://h", Source: "line 8"},
	} {
		if !slices.Contains(report.Settings, want) {
			t.Errorf("no %v in %v", want, report.Settings)
		}
	}
}

func TestTheReportMarksAVPCThatMayBeStale(t *testing.T) {
	for lines, source := range map[string]string{
		"":                        "line 2, unless the manager's instance is in another",
		"KubernetesClusterID = a": "line 2, which the official manager ignores",
		"KubernetesClusterID = a\nSubnetID = subnet-1": "line 2",
	} {
		_, report := parse(t, "[Global]\nVPC = vpc-1\n"+lines)
		if want := (cloudprovider.Setting{Name: "Global.VPC", Value: "vpc-1", Source: source}); !slices.Contains(report.Settings, want) {
			t.Errorf("no %v in %v", want, report.Settings)
		}
	}
}

func TestSecretsAreNeverRepeated(t *testing.T) {
	const secret = "hunter2hunter2"
	for _, lines := range []string{
		"SecretKey = @@", "SecretKey = \"@@", "SecretKey = @@\\x", "secret_key = @@", "@@", "@@==", "@@/x", "[a \"@@\"]", "[Global \"@@",
		"RoleARN = @@", "SourceARN = @@", "Zone = @@", "VPC = @@", "SubnetID = @@", "NodeIPFamilies = @@", "NLBSecurityGroupMode = @@",
		"DisableSecurityGroupIngress = @@", "SupportedTopologyInstanceTypePattern = (@@", "ClusterServiceSharedLoadBalancerHealthProbePort = @@",
		overrideText("@@", "@@", "r", "https://h"),
		overrideText("a", "EC2", "r", "https://user:@@@h"),
		overrideText("a", "EC2", "r", "https://@@@h"),
		overrideText("a", "EC2", "r", "https://h/?token=@@"),
		overrideText("a", "EC2", "r", "https://user:1/@@@h"),
		overrideText("a", "EC2", "r", "https://user:@@%zz@h"),
	} {
		text := "[Global]\n" + strings.ReplaceAll(lines, "@@", secret)
		settings, report, err := Parse(strings.NewReader(text))
		if said := fmt.Sprint(settings, report, err); strings.Contains(said, secret) {
			t.Errorf("%q gives %s", text, said)
		}
	}
}

func TestHugeFilesGetShortAnswers(t *testing.T) {
	_, report, err := Parse(strings.NewReader("[Global]\n" + strings.Repeat("?\nunknown=1\n", 50_000)))
	if err == nil || !strings.HasSuffix(err.Error(), "and 49900 more mistakes") || len(report.Warnings) != configfile.MaxFindings+1 {
		t.Errorf("%d warnings, and %.200v", len(report.Warnings), err)
	}
	if _, _, err := Parse(strings.NewReader(strings.Repeat("\n", 1<<20+1))); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("got %v", err)
	}
}
