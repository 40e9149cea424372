package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// One cluster goes through all of this, because a start is the slow part.
func TestClusterThroughPowerChangesKillsAndDamage(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	up := m.start("up", "--config", m.config("", "count: 4, zones: [west]"))
	up.waitUntilUp()
	m.start("up").failsWith("a cluster is running in")
	m.start("delete").failsWith("a cluster is running in")

	t.Log("A stopped instance's Node is tainted until it starts; a terminated one's is deleted")
	m.awaitNode("node-2", "schedulable", schedulable)
	m.awaitNode("node-3", "schedulable", schedulable)
	m.start("cloud", "stop", "node-2").succeeds()
	m.start("cloud", "terminate", "node-3").succeeds()
	wantMatches(t, m.start("cloud", "list").succeeds(), `^node-1 +running +west .*\nnode-2 +stopped .*\nnode-3 +terminated `, 1)
	stopped := m.awaitNode("node-2", "shut down", shutDown)
	m.start("cloud", "start", "node-2").succeeds()
	m.awaitNode("node-2", "schedulable", schedulable)
	m.eventually(func() error {
		if _, err := m.client().CoreV1().Nodes().Get(t.Context(), "node-3", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("node-3 is not deleted (%w)", err)
		}
		return nil
	})

	t.Log("kill -9 leaves no process, even with a Node that has outlived its instance")
	outlived := m.awaitNode("node-4", "schedulable", schedulable)
	m.start("cloud", "terminate", "node-4").succeeds()
	m.oversteps("service-lb-controller")
	must(0, up.cmd.Process.Kill())(t)
	m.eventually(m.checkNoChildren)
	if diff := cmp.Diff([]string{"service-lb-controller list secrets"}, sets.List(m.audit().denied)); diff != "" {
		t.Errorf("denials: %s", diff)
	}
	up.wait()
	m.start("cloud", "list").failsWith("no cluster is running")
	m.start("up", "--config", m.config("", "")).failsWith(`has node-4, which this would destroy`)

	t.Log("The next run keeps what lives, and replaces what was terminated")
	up = m.start("up")
	up.waitUntilUp()
	if m.awaitNode("node-2", "schedulable", schedulable).UID != stopped.UID {
		t.Error("node-2 was replaced")
	}
	if m.awaitNode("node-4", "schedulable", schedulable).Spec.ProviderID == outlived.Spec.ProviderID {
		t.Error("node-4 still names its terminated instance")
	}

	t.Log("A child's death ends the cluster")
	scheduler, found := m.children()["kube-scheduler"]
	if !found {
		t.Fatal("no scheduler runs")
	}
	must(0, syscall.Kill(scheduler[0], syscall.SIGKILL))(t)
	up.failsWith(`kube-scheduler exited \(signal: killed\).*kube-scheduler.log`)
	must(0, m.checkNoChildren())(t)
	m.checkAudit()

	t.Log("Damaged etcd data is an error, and no panic")
	database := filepath.Join(m.dir, "control-plane", "etcd", "member", "snap", "db")
	whole := must(os.ReadFile(database))(t)
	for _, length := range []int64{20000, 100} {
		must(0, os.Truncate(database, length))(t)
		m.start("up").failsWith(`etcd's data is damaged.*local-cluster delete`)
	}
	m.write(database, string(whole))

	t.Log("A damaged or missing cloud is never taken for an empty one")
	cloud := filepath.Join(m.dir, "cloud")
	must(0, os.Truncate(filepath.Join(cloud, "state.db"), 100))(t)
	m.start("up").failsWith(`state.db.*local-cluster delete`)
	m.start("cloud", "list").failsWith(`state.db`)
	must(0, os.RemoveAll(cloud))(t)
	m.start("up").failsWith(`cloud: no such file.*local-cluster delete`)
	wantMatches(t, m.start("delete").succeeds(), `^Deleted the cluster`, 1)
	wantMatches(t, m.start("delete").succeeds(), `^There is no cluster`, 1)
}

// oversteps makes a request that a loop's account has no right to, which shows
// that the audit check sees denials.
func (m *machine) oversteps(loop string) {
	t := m.t
	token := must(m.client().CoreV1().ServiceAccounts(metav1.NamespaceSystem).
		CreateToken(t.Context(), "tropopause-"+loop, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t)
	config := rest.AnonymousClientConfig(m.restConfig())
	config.BearerToken = token.Status.Token
	_, err := must(kubernetes.NewForConfig(config))(t).CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("listing secrets as %s gave %v, want a denial", loop, err)
	}
}

func TestFailedStepIsNamed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	config := m.config("cloudManager: {extraArgs: ['--controllers=*,-cloud-node']}", "")
	m.start("up", "--walk", "--step-timeout=3s", "--config", config).
		failsWith(`step 1 \(Tainted nodes are initialised\) failed: .*gave up after 3s \(logs: .*logs\)`)
	must(0, m.checkNoChildren())(t)
}
