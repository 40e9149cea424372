package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBadInputGivesOneLine(t *testing.T) {
	busy := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer busy.Close()
	port := busy.Addr().(*net.TCPAddr).Port
	args := func(args ...string) func(*machine) []string { return func(*machine) []string { return args } }
	both := func(clusterSpec, nodeSpec string) func(*machine) []string {
		return func(m *machine) []string {
			return []string{"up", "--walk", "--config", m.config(clusterSpec, nodeSpec)}
		}
	}
	spec := func(spec string) func(*machine) []string { return both(spec, "") }
	withFile := func(content string, args ...string) func(*machine) []string {
		return func(m *machine) []string { return append(args, "-f", m.file(content)) }
	}
	for name, test := range map[string]struct {
		args func(*machine) []string
		want string
	}{
		"unknown command":            {args("upp"), `did you mean "up"`},
		"unknown flag":               {args("up", "--wlak"), `did you mean "--walk"`},
		"stray argument":             {args("up", "cluster.yaml"), `unexpected argument "cluster.yaml"`},
		"empty folder name":          {args("delete", "--dir="), `--dir is empty`},
		"no cluster":                 {args("cloud", "stop", "node-1"), `no cluster is running`},
		"missing config":             {args("up", "--config", "absent.yaml"), `absent.yaml: no such file`},
		"misspelt field":             {both("", "cuont: 2"), `cluster.yaml: line 9: spec.cuont.*did you mean "count"`},
		"bad CIDR":                   {spec("networking: {podCIDRs: [10.244.0.0/33]}"), `spec.networking.podCIDRs\[0\].*10.244.0.0/33`},
		"too few to walk":            {both("", "count: 1"), `count of at least 2`},
		"busy port":                  {spec(fmt.Sprintf("apiServer: {port: %d}", port)), fmt.Sprintf("spec.apiServer.port: port %d is busy", port)},
		"unknown provider":           {spec("cloudManager: {extraArgs: [--cloud-provider=nimbus]}"), `cloud-controller-manager.*nimbus`},
		"unknown controller":         {spec("coreManager: {extraArgs: [--controllers=nimbus]}"), `kube-controller-manager.*nimbus`},
		"no file":                    {args("apply"), `name a file`},
		"nothing to start":           {args("start"), `there is no cluster in`},
		"nothing to update":          {args("rolling-update"), `no cluster is running`},
		"unknown listing":            {args("get", "instancs"), `did you mean "instances"`},
		"short key":                  {withFile(cluster("encryption: {key: YQ==}"), "apply"), `spec.encryption.key: .*1 bytes, not 32`},
		"nothing to replace":         {withFile(cluster(""), "replace"), `has no cluster/local: add --create`},
		"bad flag in the background": {withFile(cluster("coreManager: {extraArgs: [--nimbus]}"), "apply"), `kube-controller-manager.*nimbus`},
		"secret to migrate":          {withFile(cluster("bootstrapTokens: [{token: abcdef.0123456789abcdef}]"), "config", "migrate"), `never printed`},
		"missing manager": {func(m *machine) []string {
			return []string{"up", "--bin-dir", m.t.TempDir()}
		}, `cloud-controller-manager is not in .*make build`},
		"stock manager in place of ours": {func(m *machine) []string {
			dir := m.t.TempDir()
			m.link(binDir(m.t), dir, "cloud-controller-manager")
			m.link(assetsDir(m.t), dir, "kube-controller-manager")
			return []string{"up", "--bin-dir", dir}
		}, `kube-controller-manager is another project's manager`},
		"missing program": {func(m *machine) []string {
			dir := m.t.TempDir()
			m.link(assetsDir(m.t), dir, "kubectl")
			m.link(assetsDir(m.t), dir, "kube-apiserver")
			m.env = append(m.env, "KUBEBUILDER_ASSETS="+dir)
			return []string{"up"}
		}, `kube-scheduler is not in KUBEBUILDER_ASSETS`},
		"someone else's folder": {func(m *machine) []string {
			return []string{"up", "--dir", filepath.Dir(m.file(""))}
		}, `holds files that local-cluster did not make`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.start(test.args(m)...).failsWith(test.want)
			must(0, m.checkNoChildren())(t)
		})
	}
}

func (m *machine) link(from, to, name string) {
	must(0, os.Symlink(filepath.Join(from, name), filepath.Join(to, name)))(m.t)
}

func TestVersion(t *testing.T) {
	wantMatches(t, newMachine(t).start("--version").succeeds(), `^local-cluster v\d+\.\d+\.\d+\S* \(Tropopause, `, 1)
}

func TestConfigCommands(t *testing.T) {
	m := newMachine(t)
	defaults := m.start("config", "print-defaults").succeeds()
	m.start("config", "validate", "-f", m.file(defaults)).reports("cluster/local is valid", "instancegroup/node is valid")
	migrated := m.start("config", "migrate", "-f", m.file("apiVersion: cluster.tropopause.dev/v1alpha1\nkind: Cluster")).succeeds()
	if want := strings.Replace(defaults, "enabled: false", "enabled: true", 1); migrated != want {
		t.Errorf("got:\n%swant:\n%s", migrated, want)
	}
	code, _, mistakes := m.start("config", "validate", "-f", m.file(group("a", "count: -1, zone: [a]"))).wait()
	if wantMatches(t, mistakes, `^/.*cluster.yaml: line 5: .*spec.(count|zone): `, 2); code != 1 {
		t.Errorf("exit code %d", code)
	}
	wantMatches(t, m.start("apply", "--dry-run", "-f", m.file(defaults)).succeeds(), `^\S+ created \(dry run\)\n@@.*\n\+apiVersion`, 2)
	if _, err := os.Stat(m.dir); err == nil {
		t.Error("a state folder was made")
	}
}
