package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const noManagers = "coreManager: {implementation: none}, cloudManager: {implementation: none}"

// v1alpha1Record is created-with.yaml, as that version wrote it.
const v1alpha1Record = `apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
metadata:
  name: local
spec:
  cloudManager:
    implementation: none
  coreManager:
    implementation: none
  networking:
    podCIDRs:
    - 10.244.0.0/16
    serviceCIDRs:
    - 10.96.0.0/16
  nodes:
    count: 2
    zones:
    - west
`

// makeV1alpha1State has an etcd with no peers, a Secret in clear, and instances with no
// tags and no records, of which the last is no part of the cluster.
func (m *machine) makeV1alpha1State() []cloudapi.Instance {
	t := m.t
	must(0, os.MkdirAll(m.dir, 0o700))(t)
	m.write(filepath.Join(m.dir, "local-cluster.lock"), "")
	m.write(filepath.Join(m.dir, "created-with.yaml"), v1alpha1Record)
	cloud := must(localcloud.Create(t.Context(), filepath.Join(m.dir, "cloud"), localcloud.Options{}))(t)
	defer cloud.Close()
	plane := must(controlplane.Start(t.Context(), controlplane.Options{
		Dir: filepath.Join(m.dir, "control-plane"), APIServer: filepath.Join(assetsDir(t), "kube-apiserver"),
	}))(t)
	defer plane.Stop() //nolint:errcheck // The next start would fail.
	must(must(kubernetes.NewForConfig(plane.AdminConfig()))(t).CoreV1().Secrets(metav1.NamespaceDefault).Create(t.Context(), newSecret(), metav1.CreateOptions{}))(t)
	return must(cloud.EnsureInstances(
		cloudapi.InstanceSpec{Name: "node-1", Zone: "west"}, cloudapi.InstanceSpec{Name: "node-2", Zone: "west"}, cloudapi.InstanceSpec{Name: "stranger-1", Zone: "west"}))(t)
}

// With no managers, a start is cheap.
func TestSpecThroughAnUpgradeFailuresAndKills(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	const steady = "control-plane node-1 node-2"

	t.Log("State and files of v1alpha1 keep working")
	old := m.makeV1alpha1State()
	m.wantInstances("control-plane:stopped node-1:stopped node-2:stopped")
	m.start("start").reports("cluster/local running")
	m.start("apply", "-f", m.file(v1alpha1Record)).reports("cluster/local unchanged", "instancegroup/node unchanged")
	if m.wantInstances(steady); m.instance("node-2").ID != old[1].ID {
		t.Error("node-2 was replaced")
	}
	m.checkSecret()
	m.checkEtcdAdmitsOnlyItsOwn(m.instance("control-plane"))
	good := m.start("get", "-o", "yaml").succeeds()
	wantLastGoodState := func() {
		t.Helper()
		m.start("apply", "-f", m.file(good)).reports("cluster/local unchanged", "instancegroup/node unchanged")
		m.wantInstances(steady)
		wantMatches(t, m.start("cloud", "list", "instances").succeeds(), `^\S+ +(running|stopped) `, 3)
		wantMatches(t, m.start("exec", "kubectl", "get", "nodes", "--no-headers").succeeds(), `^\S+ +Ready +<none> |SchedulingDisabled|extra`, 2)
	}

	t.Log("A failed apply leaves the last good state")
	failing := "hooks: [{name: check, requires: [kubelet], command: [sh, -c, 'echo no disk; exit 3']}]"
	m.start("apply", "-f", m.file(group("node", "count: 1")+group("extra", "count: 1, "+failing))).
		endsWith(`extra-1 is stopped: the hook check failed \(exit status 3\), with the output "no disk"`)
	wantLastGoodState()
	m.holdAPodOn("node-2")
	m.start("apply", "--drain-timeout=1s", "-f", m.file(group("node", "count: 1, zones: [west]"))).endsWith(`drain node-2: .*default/held cannot be evicted.*disruption budget`)
	wantLastGoodState()

	t.Log("So does a killed one, and one whose cluster is killed")
	for _, wholeCluster := range []bool{false, true} {
		reached := filepath.Join(t.TempDir(), "reached")
		apply := m.start("apply", "-f", m.file(group("extra", fmt.Sprintf(
			`count: 1, hooks: [{name: hang, requires: [kubelet], timeout: 1h, command: [sh, -c, 'echo $PPID >"$0.new"; mv "$0.new" "$0"; exec sleep 3600', %q]}]`, reached))))
		m.eventually(func() error { _, err := os.Stat(reached); return err })
		if wholeCluster {
			must(0, syscall.Kill(must(strconv.Atoi(strings.TrimSpace(m.read(reached))))(t), syscall.SIGKILL))(t)
			apply.endsWith("the cluster has ended")
		} else {
			must(0, apply.cmd.Process.Kill())(t)
		}
		wantLastGoodState()
	}

	t.Log("Two at once both take effect")
	a, b := m.file(group("a", "count: 1")), m.file(group("b", "count: 1"))
	m.start("replace", "-f", a).failsWith("has no instancegroup/a")
	first, second := m.start("apply", "-f", a), m.start("replace", "--create", "-f", b)
	first.reports("instancegroup/a created")
	second.reports("instancegroup/b created")
	m.start("delete", "-f", b).reports("instancegroup/b deleted")
	m.start("delete", "-f", b).reports("instancegroup/b not found")
	m.start("delete", "-f", m.file(apiVersion+"kind: Cluster\nmetadata: {name: other}")).failsWith(`is "local", and so was left`)
	m.wantInstances(steady + " a-1")

	t.Log("A failed hook stops its instance and the rolling update, until the spec is mended")
	m.start("replace", "-f", m.file(group("a", "count: 1, "+failing))).reports("instancegroup/a configured")
	m.start("rolling-update").endsWith(`a-1 is stopped: the hook check failed`)
	m.wantInstances(steady + " a-1:failed")
	wantMatches(t, m.start("cloud", "list", "instances").succeeds(), `^a-1 +stopped `, 1)
	m.start("rolling-update", "--force", "--group=node").endsWith(`node-1 is left as it is, since a-1 is stopped`)
	m.start("apply", "-f", a).reports("instancegroup/a configured")

	t.Log("The control plane moves onto an instance, and off it")
	plane := m.file(group("cp", "role: ControlPlane"))
	m.start("apply", "-f", plane).reports("instancegroup/cp created")
	m.wantInstances("cp-1 node-1 node-2 a-1")
	m.start("delete", "-f", plane).reports("instancegroup/cp deleted")
	m.wantInstances(steady + " a-1")
	m.checkSecret()
	m.checkTokensExpireAndGo()
}

// holdAPodOn has a budget that no controller gives a status, so it allows no eviction.
func (m *machine) holdAPodOn(node string) {
	t, client, meta := m.t, m.client(), metav1.ObjectMeta{Name: "held", Labels: map[string]string{"app": "held"}}
	must(client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(t.Context(), &v1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{}))(t)
	must(client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}},
	}, metav1.CreateOptions{}))(t)
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	must(pods.Create(t.Context(), &v1.Pod{ObjectMeta: meta, Spec: v1.PodSpec{
		NodeName: node, HostNetwork: true, ServiceAccountName: meta.Name, Containers: []v1.Container{{Name: "held", Image: "held"}},
	}}, metav1.CreateOptions{}))(t)
	m.eventually(func() error {
		if must(pods.Get(t.Context(), meta.Name, metav1.GetOptions{}))(t).Status.Phase != v1.PodRunning {
			return errors.New("the pod is not running")
		}
		return nil
	})
}

func (m *machine) checkTokensExpireAndGo() {
	t := m.t
	apply := func(tokens, outcome string) string {
		t.Helper()
		m.start("apply", "-f", m.file(cluster(noManagers+", bootstrapTokens: ["+tokens+"]"))).reports("cluster/local " + outcome)
		return m.start("exec", "--", "kubectl", "get", "secrets", "-n", "kube-system", "-o", `go-template={{range .items}}{{index .data "token-secret" | base64decode}} {{end}}`).succeeds()
	}
	const short, first, second = "{token: bbbbbb, ttl: 1s}, ", "0123456789abcdef", "fedcba9876543210"
	apply(short+"{token: aaaaaa."+first+"}", "configured")
	m.eventually(func() error {
		if listing := m.start("get", "tokens", "bbbbbb").succeeds(); !strings.Contains(listing, "expired") {
			return errors.New(listing)
		}
		return nil
	})
	wantMatches(t, apply(short+"{token: aaaaaa}", "unchanged"), `\A`+first+` \z`, 1)
	wantMatches(t, apply(short+"{token: aaaaaa."+second+"}", "configured"), `\A`+second+` \z`, 1)
	wantMatches(t, apply("", "configured"), `\S`, 0)
}
