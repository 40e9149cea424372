package specfile

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/proptest"
)

func shapesOf(t *testing.T, text string) []shape.Shape {
	t.Helper()
	return must(shape.All(specOf(t, text), map[string]string{"a.tar": "sha256:a"}))(t)
}

func TestAnEditChangesExactlyTheInstancesThatItAffects(t *testing.T) {
	file := func(edit map[string]string) string {
		return cluster(edit["cluster"]) + group("cp", "role: ControlPlane,"+edit["cp"]) + group("sim", "count: 2,"+edit["sim"]) + group("real", "real: true, count: 1,"+edit["real"])
	}
	before := shapesOf(t, file(nil))
	key := base64.StdEncoding.EncodeToString(make([]byte, 32))
	for _, test := range []struct{ object, edit, want string }{
		{"cluster", "bootstrapTokens: [{token: abcdef}], encryption: {key: " + key + "}, apiServer: {port: 7443}", ""},
		{"cluster", "hooks: [{name: h, command: [x], disabled: true}]", ""},
		{"cp", "count: 3", ""},
		{"cluster", "kubernetesVersion: 1.34.3", "cp-1 real-1"},
		{"cluster", "apiServer: {extraArgs: [--v=2]}", "cp-1"},
		{"cluster", "coreManager: {implementation: stock}", "cp-1"},
		{"cluster", "cloudManager: {extraArgs: [--v=2]}", "cp-1"},
		{"cluster", "cloudManager: {implementation: none}", "cp-1 real-1"},
		{"cluster", "hooks: [{name: h, command: [x], roles: [Node]}]", "sim-1 sim-2 real-1"},
		{"cluster", "fileAssets: [{path: /etc/a, roles: [ControlPlane]}]", "cp-1"},
		{"sim", "fileAssets: [{path: /a}]", "sim-1 sim-2"},
		{"sim", "zones: [local-a]", "sim-2"},
		{"sim", "labels: {a: b}", "sim-1 sim-2"},
		{"real", "taints: [{key: a}]", "real-1"},
		{"real", "kubelet: {extraArgs: [--v=2]}", "real-1"},
		{"real", "images: [a.tar]", "real-1"},
	} {
		var changed []string
		for _, after := range shapesOf(t, file(map[string]string{test.object: test.edit})) {
			if slices.ContainsFunc(before, func(s shape.Shape) bool { return s.Name == after.Name && s.Hash() != after.Hash() }) {
				changed = append(changed, after.Name)
			}
		}
		if got := strings.Join(changed, " "); got != test.want {
			t.Errorf("%s changes %q, want %q", test.edit, got, test.want)
		}
	}
}

// A release that changed these would mark every instance that an earlier one made.
func TestStoredShapesKeepTheirFormatAndTheirHashes(t *testing.T) {
	got := shapesOf(t, string(must(os.ReadFile("testdata/shapes.yaml"))(t)))
	var stored []struct {
		Hash  string
		Shape shape.Shape
	}
	must(0, json.Unmarshal(must(os.ReadFile("testdata/shapes.json"))(t), &stored))(t)
	same(t, len(stored), len(got))
	for i, s := range stored {
		same(t, s.Shape, got[i])
		same(t, []string{s.Hash, s.Hash}, []string{s.Shape.Hash(), got[i].Hash()})
	}
}

func TestFilesAreRenderedAndOverridden(t *testing.T) {
	key := base64.StdEncoding.EncodeToString(make([]byte, 32))
	got := shapesOf(t, cluster(`encryption: {key: `+key+`}, bootstrapTokens: [{token: abcdef.0123456789abcdef}], fileAssets: [
		{path: /secrets, template: true, content: '[{{.Cluster.Spec.Encryption.Key}}] {{range .Cluster.Spec.BootstrapTokens}}{{.Token}}{{end}}'},
		{path: /b, content: theirs}, {path: /c, roles: [ControlPlane]}, {path: /plain, content: '{{.Cluster.Name}}'}]`)+
		group("a", `count: 1, fileAssets: [{path: b, mode: 755, contentBase64: AP8=}, {path: /t, template: true, content: '{{.InstanceGroup.Name}} {{.InstanceGroup.Spec.Count}}'}]`))
	same(t, []shape.File{
		{Path: "/b", Mode: 0o755, Content: []byte{0, 0xff}}, {Path: "/plain", Mode: 0o644, Content: []byte("{{.Cluster.Name}}")},
		{Path: "/secrets", Mode: 0o644, Content: []byte("[] abcdef")}, {Path: "/t", Mode: 0o644, Content: []byte("a 1")},
	}, got[1].Setup.Files)
}

func TestStepsKeepEveryOrderOrShowACycle(t *testing.T) {
	builtIn := shape.BuiltIn(clusterspec.ControlPlane)
	proptest.Check(t, func(t *rapid.T) {
		hooks := make([]clusterspec.Hook, rapid.IntRange(0, 6).Draw(t, "hooks"))
		names := slices.Clone(builtIn)
		for i := range hooks {
			names = append(names, fmt.Sprint("h", i))
		}
		var orders [][2]string
		for i := 1; i < len(builtIn); i++ {
			orders = append(orders, [2]string{builtIn[i-1], builtIn[i]})
		}
		some := rapid.SliceOfN(rapid.SampledFrom(names), 0, 2)
		for i := range hooks {
			h := clusterspec.Hook{Name: fmt.Sprint("h", i), Requires: some.Draw(t, "requires"), Before: some.Draw(t, "before")}
			for _, name := range h.Requires {
				orders = append(orders, [2]string{name, h.Name})
			}
			for _, name := range h.Before {
				orders = append(orders, [2]string{h.Name, name})
			}
			hooks[i] = h
		}
		steps, err := shape.Steps(hooks, clusterspec.InstanceGroupSpec{Role: clusterspec.ControlPlane})
		if err != nil {
			shown, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "the order has a cycle, "), ":")
			cycle := strings.Split(shown, " -> ")
			for i := range cycle[1:] {
				if !slices.Contains(orders, [2]string{cycle[i], cycle[i+1]}) {
					t.Fatalf("nothing puts %s before %s: %v", cycle[i], cycle[i+1], err)
				}
			}
			if len(cycle) < 2 || cycle[0] != cycle[len(cycle)-1] {
				t.Fatal(err)
			}
			return
		}
		place := func(name string) int {
			return slices.IndexFunc(steps, func(s shape.Step) bool { return s.Name == name })
		}
		for _, order := range orders {
			if len(steps) != len(names) || place(order[0]) >= place(order[1]) {
				t.Fatalf("%v breaks %v", steps, order)
			}
		}
	})
}
