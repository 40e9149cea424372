package e2e

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSpecResizesAControlPlaneOrLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	plane := func(spec string) string { return group("cp", "role: ControlPlane, "+spec) }
	const (
		failsEarly = "hooks: [{name: early, command: ['false']}]"
		failsLate  = "hooks: [{name: late, requires: [kubelet], command: ['false']}]"
	)

	t.Log("A start that loses its API names the hook, and not the nodes that wait for it")
	slowNode := group("node", "count: 1, hooks: [{name: slow, timeout: 1h, command: [sleep, '3600']}]")
	m.start("apply", "-f", m.file(cluster(noManagers)+plane(failsLate)+slowNode)).endsWith("cp-1 is stopped: the hook late failed")
	m.start("apply", "-f", m.file(plane("count: 1")+group("node", "count: 0"))).reports("instancegroup/cp configured", "instancegroup/node configured")
	must(m.client().CoreV1().Secrets(metav1.NamespaceDefault).Create(t.Context(), newSecret(), metav1.CreateOptions{}))(t)

	t.Log("An instance that fails once it has a vote does not take the quorum with it")
	m.start("apply", "-f", m.file(plane("count: 2, "+failsLate))).endsWith("cp-2 is stopped: the hook late failed")
	m.wantInstances("cp-1")
	m.checkSecret()

	t.Log("It grows, and does not shrink onto an instance that is down")
	m.start("apply", "-f", m.file(plane("count: 3"))).reports("instancegroup/cp configured")
	m.checkSecret()
	m.start("cloud", "stop", "cp-1").succeeds()
	m.eventually(func() error {
		if state := m.instance("cp-1").State; state != "stopped" {
			return errors.New("cp-1 is " + state)
		}
		return nil
	})
	m.start("apply", "-f", m.file(plane("count: 2"))).endsWith("cannot shrink while cp-1 is down")
	m.wantInstances("cp-1:stopped cp-2 cp-3")

	t.Log("A hosted control plane takes over, and comes back if instances cannot")
	m.start("delete", "-f", m.file(plane(""))).reports("instancegroup/cp deleted")
	m.start("apply", "-f", m.file(plane("count: 3, "+failsEarly))).endsWith("the hook early failed")
	m.wantInstances("control-plane")
	m.checkSecret()
}
