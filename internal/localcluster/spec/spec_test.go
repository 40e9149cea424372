package spec

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const header = "apiVersion: cluster.tropopause.dev/v1alpha1\nkind: Cluster\n"

func TestExampleShowsTheDefaults(t *testing.T) {
	got, err := Load("../../../examples/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Default(), got, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}

func TestExamplesAreValid(t *testing.T) {
	paths, _ := filepath.Glob("../../../examples/*.yaml")
	if len(paths) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range paths {
		if _, err := Load(path); err != nil {
			t.Error(err)
		}
	}
}

func TestUntidyFileReadsLikeACleanOne(t *testing.T) {
	want := Default()
	want.Spec.Nodes = Nodes{Count: new(int32(5)), Zones: []string{"West", "1"}}
	want.Spec.Networking.PodCIDRs = []string{"10.244.0.0/16", "fd00:a::/56"}
	want.Spec.CoreManager.Implementation = Stock
	got, err := decode([]byte("\ufeff---\r\nAPIVersion: Cluster.Tropopause.dev/V1alpha1\r\n\r\nKIND: cluster\r\nSpec:\r\n" +
		"  Nodes: {Count: '5', zones: ['West ', 1]}\r\n  coremanager: {implementation: Stock}\r\n" +
		"  networking: {podCidrs: [' 10.244.0.0/16', 'FD00:A:0::/56']}\r\n  cloudManager:\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestMistakesAreNamedOnOneLine(t *testing.T) {
	pods := func(list string) string { return header + "spec: {networking: {podCIDRs: [" + list + "]}}" }
	for _, test := range []struct {
		file string
		want []string
	}{
		{"", []string{`add the line "apiVersion: cluster.tropopause.dev/v1alpha1"`, `add the line "kind: Cluster"`}},
		{"apiVersion: v1\nkind: Pod\nstatus: {}", []string{`apiVersion: Unsupported value: "v1"`, `kind: Unsupported value: "Pod"`}},
		{header + "spec: {nodes: {cuont: 2}}", []string{`spec.nodes.cuont: unknown field; did you mean "count"?`}},
		{header + "metadata: {name: \"a\\nb\"}\nspec: {nodes: {count: 0, zones: [a, a, ../b]}}",
			[]string{"metadata.name: Invalid", "spec.nodes.count: Invalid value: 0: must be from 1 to 100", "zones[1]: Duplicate", "zones[2]: Invalid"}},
		{header + "spec: {nodes: {count: 101, zones: [a,b,c,d,e,f,g,h,i,j,k]}}", []string{"count: Invalid value: 101", "zones: Too many: 11"}},
		{header + "spec: {apiServer: {port: 443}, coreManager: {implementation: mine}}", []string{"port: Invalid value: 443", `"tropopause", "stock"`}},
		{header + "spec: {cloudManager: {extraArgs: [--v=2, hunter2, --token hunter2, --]}}", []string{"extraArgs[1]", "extraArgs[2]", "extraArgs[3]"}},
		{header + "spec: {cloudManager: {implementation: stock}}", []string{"cloudManager.implementation", `"tropopause", "none"`}},
		{header + "spec: {coreManager: {implementation: none, extraArgs: [--token=hunter2]}}", []string{"coreManager.extraArgs: Forbidden"}},
		{header + "spec: {nodes: {controlPlane: 4, images: [a.tar]}}", []string{"controlPlane: Invalid value: 4: must be from 0 to the count of nodes, 3", "images: Forbidden"}},
		{header + "spec: {nodes: {real: true, count: 11, controlPlane: -1}}", []string{"at most 10 with real nodes", "controlPlane: Invalid value: -1"}},
		{header + "spec: {nodes: {real: true, images: [absent.tar, ., '']}}", []string{`images[0]: Invalid value: "absent.tar": no such file`, `".": not a file`, "images[2]"}},
		{header + "spec: {nodes: {real: true}, networking: {podCIDRs: [10.0.0.0/12, 'fd00::/56'], serviceCIDRs: [10.0.128.0/24]}}",
			[]string{`podCIDRs[0]: Invalid value: "10.0.0.0/12": must not overlap the real nodes' own range, 10.0.0.0/16`, "IPv4 only", `"10.0.128.0/24": must not overlap the real`}},
		{pods("10.244.0.0"), []string{`spec.networking.podCIDRs[0]: Invalid value: "10.244.0.0": must be a CIDR`}},
		{pods("10.244.1.0/16"), []string{"did you mean 10.244.0.0/16?"}},
		{pods("10.244.0.0/23"), []string{"only 2 of the 3 nodes"}},
		{pods("10.244.0.0/25, 'fd00::/40'"), []string{"from /8 to /24", "from /48 to /64"}},
		{pods("10.0.0.0/8"), []string{"serviceCIDRs[0]", "must not overlap the pod range 10.0.0.0/8"}},
		{pods("127.0.0.0/16"), []string{"loopback"}},
		{pods("'fd00::/56'"), []string{"the first range must be IPv4"}},
		{pods("10.1.0.0/16, 10.2.0.0/16"), []string{"podCIDRs[1]", "the second IPv6"}},
		{pods("a, b, c"), []string{"podCIDRs: Too many: 3"}},
		{pods(strings.Repeat("9", 5000)), []string{`9...": must be a CIDR`}},
	} {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		if err := os.WriteFile(path, []byte(test.file), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(path)
		got := fmt.Sprint(err)
		for _, want := range test.want {
			if !strings.HasPrefix(got, path+": ") || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
				t.Errorf("%.120q gave %q, want one line with %q", test.file, got, want)
			}
		}
	}
}

func TestOnlyFixedFieldsMayNotChange(t *testing.T) {
	c := Default()
	c.Spec.APIServer.Port, c.Spec.CoreManager.Implementation = 6443, Stock
	if err := c.ValidateUpdate(Default()); err != nil {
		t.Error(err)
	}
	c.Metadata.Name = "other"
	c.Spec.Nodes = Nodes{Count: new(int32(4)), Zones: []string{"a"}, Real: true, ControlPlane: 1}
	c.Spec.Networking = Networking{[]string{"10.1.0.0/16"}, []string{"10.2.0.0/16"}}
	got := fmt.Sprint(c.ValidateUpdate(Default()))
	for _, want := range []string{"metadata.name", "count: Invalid value: 4: the cluster was created with 3", "zones", "nodes.real", "controlPlane", "podCIDRs", "serviceCIDRs"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

func TestImagesAreFoundFromTheFilesFolder(t *testing.T) {
	dir := t.TempDir()
	archive, path := filepath.Join(dir, "app.tar"), filepath.Join(dir, "cluster.yaml")
	for name, content := range map[string]string{archive: "tar", path: header + "spec: {nodes: {images: [' app.tar', " + archive + "]}}"} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := Load(path, UseRealNodes)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{archive, archive}, got.Spec.Nodes.Images); diff != "" {
		t.Error(diff)
	}
}

func TestValidClustersSurviveARoundTrip(t *testing.T) {
	name := rapid.StringMatching(`[a-zA-Z0-9]([a-z0-9._-]{0,20}[a-z0-9])?`)
	proptest.Check(t, func(t *rapid.T) {
		want := Default()
		want.Metadata.Name = name.Draw(t, "name")
		want.Spec.Nodes = Nodes{Count: new(rapid.Int32Range(1, maxNodes).Draw(t, "count")), Zones: rapid.SliceOfNDistinct(name, 1, maxZones, rapid.ID).Draw(t, "zones")}
		want.Spec.Networking.PodCIDRs = []string{fmt.Sprintf("172.%d.0.0/17", rapid.Byte().Draw(t, "pods"))}
		want.Spec.CloudManager.ExtraArgs = []string{"--flag=" + rapid.StringMatching(`[ -~]*`).Draw(t, "value")}
		data, _ := json.Marshal(want.DeepCopyObject())
		got, err := decode(data)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAnyRangesGiveAClusterOrOneLine(t *testing.T) {
	cidrs := rapid.SliceOfN(rapid.OneOf(rapid.String(), rapid.StringMatching(`(10\.96\.0\.0|fd00::|::ffff:10\.0\.0\.0)/1?[0-9]{1,2}`)), 0, 3)
	proptest.Check(t, func(t *rapid.T) {
		c := Default()
		c.Spec.Nodes.Real = rapid.Bool().Draw(t, "real")
		c.Spec.Networking = Networking{cidrs.Draw(t, "pods"), cidrs.Draw(t, "services")}
		data, _ := json.Marshal(c)
		if _, err := decode(data); err != nil && strings.Contains(err.Error(), "\n") {
			t.Fatalf("%q", err)
		}
	})
}
