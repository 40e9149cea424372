package specfile

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/proptest"
)

const (
	v1alpha1Header = "apiVersion: cluster.tropopause.dev/v1alpha1\nkind: Cluster\n"
	clusterHeader  = "apiVersion: cluster.tropopause.dev/v1alpha2\nkind: Cluster\n"
	groupHeader    = "---\napiVersion: cluster.tropopause.dev/v1alpha2\nkind: InstanceGroup\n"
)

func cluster(spec string) string { return clusterHeader + "spec: {" + spec + "}\n" }

func group(name, spec string) string {
	return groupHeader + "metadata: {name: " + name + "}\nspec: {" + spec + "}\n"
}

func must[T any](value T, err error) func(rapid.TB) T {
	return func(t rapid.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func same(t rapid.TB, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatal(diff)
	}
}

func specOf(t rapid.TB, text string) *clusterspec.Spec {
	t.Helper()
	return must(Decode("cluster.yaml", []byte(text)).Alone())(t)
}

func TestExamplesAreValidAndOneShowsTheDefaults(t *testing.T) {
	paths := must(filepath.Glob("../../../examples/*.yaml"))(t)
	if len(paths) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range paths {
		spec := must(must(Read(path, nil))(t).Onto(nil, ""))(t)
		if filepath.Base(path) == "cluster.yaml" {
			same(t, Defaults(), spec)
		}
	}
}

func TestDefaults(t *testing.T) {
	spec := specOf(t, cluster("bootstrapTokens: [{token: abcdef}], hooks: [{name: h, command: [x]}], fileAssets: [{path: a}]")+
		group("cp", "role: ControlPlane, taints: [{key: k}]")+group("none", "count: 0"))
	zones := []string{"local-a", "local-b", "local-c"}
	same(t, &clusterspec.Spec{
		Cluster: clusterspec.Cluster{ObjectMeta: clusterspec.ObjectMeta{Name: "local"}, Spec: clusterspec.ClusterSpec{
			Networking:  clusterspec.Networking{PodCIDRs: []string{"10.244.0.0/16"}, ServiceCIDRs: []string{"10.96.0.0/16"}},
			CoreManager: clusterspec.Manager{Implementation: "tropopause"}, CloudManager: clusterspec.Manager{Implementation: "tropopause"},
			BootstrapTokens: []clusterspec.BootstrapToken{{Token: "abcdef", TTL: metav1.Duration{Duration: 24 * time.Hour}}},
			Hooks:           []clusterspec.Hook{{Name: "h", Command: []string{"x"}, Timeout: metav1.Duration{Duration: time.Minute}}},
			FileAssets:      []clusterspec.FileAsset{{Path: "/a", Mode: "0644"}},
		}},
		Groups: []clusterspec.InstanceGroup{
			{ObjectMeta: clusterspec.ObjectMeta{Name: "cp"}, Spec: clusterspec.InstanceGroupSpec{
				Role: "ControlPlane", Count: 1, Zones: zones, NamePrefix: "cp", FirstNumber: 1, Taints: []clusterspec.Taint{{Key: "k", Effect: "NoSchedule"}},
			}},
			{ObjectMeta: clusterspec.ObjectMeta{Name: "none"}, Spec: clusterspec.InstanceGroupSpec{Role: "Node", Zones: zones, NamePrefix: "none", FirstNumber: 1}},
		},
	}, spec)
}

// The files of both versions are a promise: add to them, and never change them.
func TestV1alpha1UpgradesToTheGoldenFiles(t *testing.T) {
	paths := must(filepath.Glob("testdata/*.v1alpha1.yaml"))(t)
	if len(paths) == 0 {
		t.Fatal("there are no golden files")
	}
	for _, path := range paths {
		upgraded := must(must(Read(path, nil))(t).Alone())(t)
		golden := string(must(os.ReadFile(strings.Replace(path, "v1alpha1", "v1alpha2", 1)))(t))
		same(t, golden, string(must(Encode(Objects(upgraded)...))(t)))
		same(t, upgraded, specOf(t, golden))
	}
}

func TestV1alpha1NodesKeepTheirNamesZonesAndLabels(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 100).Draw(t, "count")
		labelled, zones := rapid.IntRange(0, count).Draw(t, "labelled"), []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "zones")]
		var want, got []string
		for i := range count {
			want = append(want, fmt.Sprint("node-", i+1, zones[i%len(zones)], i < labelled))
		}
		for _, g := range specOf(t, fmt.Sprintf("%sspec: {nodes: {count: %d, controlPlane: %d, zones: [%s]}}", v1alpha1Header, count, labelled, strings.Join(zones, ","))).Groups {
			for name, zone := range g.Instances() {
				got = append(got, fmt.Sprint(name, zone, len(g.Spec.Labels)+len(g.Spec.Taints) == 2))
			}
		}
		same(t, want, got)
	})
}

func TestV1alpha1CanTurnTheDashboardOff(t *testing.T) {
	spec := specOf(t, v1alpha1Header+"spec: {cloudManager: {extraArgs: [--dashboard_port=0]}}").Cluster.Spec
	if spec.Addons.Dashboard.Enabled || len(spec.CloudManager.ExtraArgs) > 0 {
		t.Errorf("got %+v", spec)
	}
}

func TestUntidyFileReadsLikeACleanOne(t *testing.T) {
	want := specOf(t, cluster(`kubernetesVersion: 1.33.4, coreManager: {implementation: stock}, networking: {podCIDRs: [10.244.0.0/16, "fd00:a::/56"]},
		fileAssets: [{path: /etc/a, mode: "0600", roles: [ControlPlane], content: "a\nb\n"}]`)+group("cp", "role: ControlPlane, zones: [West, '1'], taints: [{key: k, effect: NoExecute}]"))
	same(t, want, specOf(t, "\ufeff---\r\n# nothing\r\n---\r\nAPIVersion: Cluster.Tropopause.dev/V1alpha2\r\n\r\nKIND: cluster\r\nSpec:\r\n"+
		"  kubernetesversion: v1.33.4\r\n  coremanager: {implementation: Stock}\r\n  networking: {podCidrs: [' 10.244.0.0/16', 'FD00:A:0::/56']}\r\n  cloudManager:\r\n"+
		"  fileAssets:\r\n  - path: etc//a\r\n    mode: 600\r\n    roles: [control-plane]\r\n    content: |\r\n      a\r\n      b\r\n"+
		"---\r\n\ufeffapiVersion: cluster.tropopause.dev/v1alpha2\r\nkind: instancegroup\r\nmetadata: {name: cp}\r\n"+
		"spec: {role: controlplane, Count: '1', zones: ['West ', 1], taints: [{key: k, effect: noexecute}]}\r\n---\r\n"))
}

func TestPathsStartAtTheFilesFolder(t *testing.T) {
	dir, key := t.TempDir(), base64.StdEncoding.EncodeToString(make([]byte, 32))
	archive, keyFile, path := filepath.Join(dir, "app.tar"), filepath.Join(dir, "key"), filepath.Join(dir, "cluster.yaml")
	for name, content := range map[string]string{
		archive: "tar", keyFile: "\ufeff" + key + "\r\n",
		path: cluster("encryption: {keyFile: key}") + group("a", "real: true, images: [' app.tar', "+archive+"]"),
	} {
		must(0, os.WriteFile(name, []byte(content), 0o600))(t)
	}
	file := must(Read(path, nil))(t)
	spec := must(file.Onto(nil, ""))(t)
	same(t, []string{archive, archive}, spec.Groups[0].Spec.Images)
	same(t, make([]byte, 32), must(clusterspec.DecodeKey(spec.Cluster.Spec.Encryption.Key))(t))
	same(t, clusterspec.Encryption{KeyFile: keyFile}, spec.WithoutSecrets().Cluster.Spec.Encryption)

	must(0, os.Chmod(keyFile, 0o640))(t)
	_, err := file.Onto(nil, "")
	wantMistakes(t, err, "run chmod 600 on it")
	must(0, os.WriteFile(keyFile, []byte("hunter2!"), 0o600))(t)
	_, err = file.Onto(nil, "")
	wantMistakes(t, err, keyFile+": the key is not base64")
}

func TestAFileReplacesOnlyItsOwnObjects(t *testing.T) {
	current := specOf(t, cluster("kubernetesVersion: 1.33.4")+group("a", "count: 1")+group("b", "count: 1"))
	before := current.DeepCopy()
	got := must(Decode("", []byte(cluster("")+group("c", "")+group("a", "count: 2"))).Onto(current, "1.34.3"))(t)
	same(t, specOf(t, cluster("kubernetesVersion: 1.33.4")+group("a", "count: 2")+group("b", "count: 1")+group("c", "")), got)
	same(t, before, current)
}

// anyText favours what YAML and the mending of files treat specially.
func anyText() *rapid.Generator[string] {
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"\n", " ", "\t", "\r", "\u00a0", "\ufeff", "\u2028", "---", "a: b", "#", "null", "~", "1.30", "yes", "<<", "- ", "|", `"`, "```",
	}))
	return rapid.Map(rapid.SliceOfN(piece, 0, 5), func(pieces []string) string { return strings.Join(pieces, "") })
}

// Every field is drawn by reflection, so one that a conversion or the encoding loses is found.
func TestAnyObjectsSurviveARoundTrip(t *testing.T) {
	config := rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{reflect.TypeFor[string](): anyText().AsAny()}}
	proptest.Check(t, func(t *rapid.T) {
		want := &clusterspec.Spec{
			Cluster: clusterspec.Cluster{Spec: rapid.MakeCustom[clusterspec.ClusterSpec](config).Draw(t, "cluster")},
			Groups:  []clusterspec.InstanceGroup{{Spec: rapid.MakeCustom[clusterspec.InstanceGroupSpec](config).Draw(t, "group")}},
		}
		var versioned []any
		for _, object := range Objects(want) {
			must(0, withDefaults(object))(t)
			object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
			versioned = append(versioned, must(Versioned(object))(t))
		}
		for _, text := range [][]byte{must(Encode(Objects(want)...))(t), must(json.Marshal(versioned))(t)} {
			file := Decode("", text)
			must(0, file.Err())(t)
			same(t, want, &clusterspec.Spec{Cluster: *file.Cluster, Groups: file.Groups})
			// Validation must cope with anything, and keep each mistake to its line.
			if _, err := Decode("f", text).Onto(want, ""); err != nil && strings.Count("\n"+err.Error(), "\nf: ") != strings.Count(err.Error(), "\n")+1 {
				t.Fatal(err)
			}
		}
	})
}

func TestV1alpha1HasTheDashboardWhereverItCanRun(t *testing.T) {
	for version, want := range map[string]bool{"1.30.9": false, "1.31.0": true} {
		spec := must(Decode("cluster.yaml", []byte(v1alpha1Header)).Onto(nil, version))(t)
		same(t, want, spec.Cluster.Spec.Addons.Dashboard.Enabled)
	}
}
