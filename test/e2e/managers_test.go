package e2e

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const (
	cloudManager = "cloud-controller-manager"
	coreManager  = "kube-controller-manager"
)

// invoke runs one of the built managers to its end, with an empty environment.
func invoke(t *testing.T, program string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(binDir(t), program), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), out.String(), errOut.String()
}

func TestAManagersBadInputGivesOneLine(t *testing.T) {
	m, dir := newMachine(t), t.TempDir()
	file := func(name, content string) string {
		m.write(filepath.Join(dir, name), content)
		return filepath.Join(dir, name)
	}
	busy := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer busy.Close()
	port := busy.Addr().(*net.TCPAddr).Port
	kubeconfig := file("kubeconfig", fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'https://%s'}}]}", busy.Addr()))
	valid := map[string][]string{
		coreManager: {"--kubeconfig=" + kubeconfig, "--secure-port=0"},
		cloudManager: {
			"--kubeconfig=" + kubeconfig, "--secure-port=0", "--cloud-provider=local",
			"--cloud-config=" + file("cloud.yaml", "{socket: /absent, tokenFile: /absent, clusterID: c}"),
		},
	}
	both := []string{cloudManager, coreManager}
	for _, c := range []struct {
		programs   []string
		args, want string
	}{
		{both, "--controllers=nimbus", `unknown controller "nimbus"`},
		{both, "--kubeconfig=absent.conf", `--kubeconfig: .*absent.conf: no such file`},
		{both, "--kubeconfig=", `--kubeconfig is required`},
		{both, "--kubeconfig=" + file("empty.conf", ""), `empty.conf names no cluster`},
		{both, "--kubeconfig=" + file("broken.conf", "clusters: {"), `--kubeconfig .*broken.conf`},
		{both, "--allocate-node-cidrs --cluster-cidr=10.244.0.0/33", `--cluster-cidr.*10.244.0.0/33`},
		{both, fmt.Sprint("--bind-address=127.0.0.1 --secure-port=", port), fmt.Sprintf(`--secure-port %d: .*address already in use`, port)},
		{both, "--kubecnofig=x", `did you mean --kubeconfig`},
		{both, "rbca", `unexpected argument "rbca"`},
		{both, "--node-monitor-period=0", `--node-monitor-period`},
		{both, "--leader-elect-lease-duration=5s", `longer than --leader-elect-renew-deadline`},
		{both, "--service-account-prefix=Bad_", `--service-account-prefix "Bad_"`},
		{both, "--logging-format=xml", `xml`},
		{both, "--enable-leader-migration --leader-migration-config=" + file("migration.yaml", "leadrName: a"), `migration.yaml: .*leadrName.*did you mean "leaderName"`},
		{both[1:], "--controllers=*,-job", `is the stock manager's`},
		{both[:1], "--cloud-provider=", `--cloud-provider is required`},
		{both[:1], "--cloud-provider=locl", `unknown provider "locl": did you mean "local"`},
		{both[:1], "--cloud-config=absent.yaml", `--cloud-config: .*absent.yaml: no such file`},
		{both[:1], "--cloud-config=" + file("misspelt.yaml", "sokcet: /a"), `misspelt.yaml: .*sokcet.*did you mean "socket"`},
		{both[:1], "--dashboard-port=70000", `--dashboard-port is 70000`},
		{both[:1], "--dashboard-bind-address=localhost:1", `--dashboard-bind-address "localhost:1" is not an IP address`},
		{both[:1], fmt.Sprint("--bind-address=127.0.0.1 --dashboard-port=", port), fmt.Sprintf(`--dashboard-port %d: .*address already in use`, port)},
		{both[:1], "--node-selector=a!b", `--node-selector "a!b"`},
	} {
		for _, program := range c.programs {
			code, _, stderr := invoke(t, program, slices.Concat(valid[program], strings.Fields(c.args))...)
			if code != 1 || !regexp.MustCompile(`^`+program+`: .*(`+c.want+`).*\n$`).MatchString(stderr) {
				t.Errorf("%s %s gave exit code %d, want 1 and one line with %s:\n%s", program, c.args, code, c.want, stderr)
			}
		}
	}
}

func TestEachManagerPrintsItsVersionAndItsRBAC(t *testing.T) {
	for program, wildcards := range map[string][]string{cloudManager: nil, coreManager: {
		"tropopause:disruption-controller", "tropopause:garbage-collector-controller", "tropopause:horizontal-pod-autoscaler-controller",
		"tropopause:kube-controller-manager", "tropopause:namespace-controller", "tropopause:resourcequota-controller",
	}} {
		_, version, _ := invoke(t, program, "--version")
		wantMatches(t, version, `^`+program+` v\d+\.\d+\.\d+\S* \(Tropopause, `, 1)

		_, printed, _ := invoke(t, program, "rbac")
		var withWildcard []string
		for document := range strings.SplitSeq(printed, "---\n") {
			var object struct{ Metadata struct{ Name string } }
			if must(0, yaml.Unmarshal([]byte(document), &object))(t); strings.Contains(document, "*") {
				withWildcard = append(withWildcard, object.Metadata.Name)
			}
		}
		if slices.Sort(withWildcard); !slices.Equal(withWildcard, wildcards) || !strings.Contains(printed, "name: node-controller\n") {
			t.Errorf("%s has wildcards in %v:\n%s", program, withWildcard, printed)
		}
	}
}

func TestTheCloudManagerAcceptsAStockCommandLine(t *testing.T) {
	if code, _, stderr := invoke(t, cloudManager, "rbac", "-v=2", "--allocate-node-cidrs", "--cidr-allocator-type=CloudAllocator", "--webhook-secure-port=0",
		"--allow-untagged-cloud", "--concurrent-service-syncs=10", "--leader_elect=true", "--controllers=cloud-node,service-lb-controller,-route",
		"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true,ContextualLogging=true"); code != 0 {
		t.Error(stderr)
	}
}

func TestOnlyTheCloudManagerLinksCloudCode(t *testing.T) {
	for program, want := range map[string]bool{cloudManager: true, coreManager: false} {
		if got := strings.Contains(must(buildinfo.ReadFile(filepath.Join(binDir(t), program)))(t).String(), "k8s.io/cloud-provider"); got != want {
			t.Errorf("%s links k8s.io/cloud-provider: %v", program, got)
		}
	}
}
