package deployment

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
)

// story takes a Deployment through every kind of state at rest, and returns what each looked like.
func story(c cluster, name string) (states []any) {
	c.T.Helper()
	c.deployments.Create(web("a", called(name), annotated("example.com/note", "first")))
	for _, step := range []struct {
		edit         edit
		sets, reason string
	}{
		{image("a"), "1:a=10", reasonComplete},
		{image("b"), "1:a=0 2:b=10", reasonComplete},
		{annotated(appsv1.DeprecatedRollbackTo, "1"), "2:b=0 3:a=10", reasonComplete},
		{annotated("example.com/note", "second"), "2:b=0 3:a=10", reasonComplete},
		{image("broken"), "2:b=0 3:a=8 4:broken=5", reasonUpdated},
		{paused, "2:b=0 3:a=8 4:broken=5", reasonPaused},
		{replicas(15), "2:b=0 3:a=12 4:broken=7", reasonPaused},
		{replicas(7), "2:b=0 3:a=6 4:broken=3", reasonPaused},
		{func(d *appsv1.Deployment) { d.Spec.Paused = false }, "2:b=0 3:a=6 4:broken=3", reasonResumed},
	} {
		c.deployments.Edit(name, step.edit)
		c.Eventually(name+" has "+step.sets, c.is(name, step.sets, step.reason))
		d := c.deployments.Get(name)
		said, anonymous := map[appsv1.DeploymentConditionType]string{}, []string{}
		annotations := map[string]map[string]string{"": d.Annotations}
		for _, set := range c.list("app=" + name) {
			annotations[imageOf(set)], anonymous = set.Annotations, append(anonymous, set.Name, imageOf(set))
		}
		for _, condition := range d.Status.Conditions {
			said[condition.Type] = string(condition.Status) + " " + condition.Reason + " " + strings.NewReplacer(anonymous...).Replace(condition.Message)
		}
		d.Status.Conditions = nil
		states = append(states, []any{d.Status, said, annotations})
	}
	return states
}

func TestItActsAsTheStockLoopAndEitherTakesOver(t *testing.T) {
	c := in(t, looptest.New(t))
	stop := c.StartStock(Controller().Name)
	want := story(c, "stock")
	c.deployments.Create(web("a"))
	c.await("1:a=10", reasonComplete)
	stop()

	p := c.start()
	if p.Settle(); len(p.Writes()) > 0 {
		t.Errorf("writes on taking over: %v", p.Writes())
	}
	if diff := cmp.Diff(want, story(c, "ours")); diff != "" {
		t.Errorf("(-stock +ours):\n%s", diff)
	}
	c.deployments.Edit("stock", image("b"))
	c.Eventually("ours reuses a stock ReplicaSet", c.is("stock", "3:a=0 4:broken=0 5:b=7", reasonComplete))
	c.edit(image("b"))
	c.await("1:a=0 2:b=10", reasonComplete)
	p.Stop()

	before := c.list("")
	c.StartStock(Controller().Name)
	for _, name := range []string{"stock", "ours", "web"} {
		// A new generation shows when the stock loop has looked.
		c.deployments.Edit(name, history(9))
	}
	c.await("1:a=0 2:b=10", reasonComplete)
	c.Eventually("it is at rest", c.is("stock", "3:a=0 4:broken=0 5:b=7", reasonComplete))
	c.Eventually("it is still midway", c.is("ours", "2:b=0 3:a=6 4:broken=3", reasonResumed))
	if diff := cmp.Diff(before, c.list("")); diff != "" {
		t.Errorf("handing back changed ReplicaSets:\n%s", diff)
	}
	c.deployments.Edit("ours", image("b"))
	c.Eventually("stock reuses a ReplicaSet of ours", c.is("ours", "3:a=0 4:broken=0 5:b=7", reasonComplete))
}

func TestKubectlRollout(t *testing.T) {
	c := in(t, looptest.New(t))
	program, dir := looptest.Must(programs.Find(t.Context(), "kubectl", nil))(t), t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := c.ControlPlane.WriteKubeconfig(kubeconfig, "admin", "system:masters"); err != nil {
		t.Fatal(err)
	}
	rollout := func(command string, want ...string) {
		t.Helper()
		args := append([]string{"--kubeconfig=" + kubeconfig, "--cache-dir=" + dir, "rollout"}, strings.Fields(command)...)
		out, err := exec.CommandContext(t.Context(), program, append(args, "deployment/web")...).CombinedOutput()
		if err != nil || !strings.Contains(strings.Join(strings.Fields(string(out)), " "), strings.Join(want, " ")) {
			t.Fatalf("kubectl rollout %s: %v, want %q in:\n%s", command, err, want, out)
		}
	}
	const cause = "kubernetes.io/change-cause"
	c.start()
	c.deployments.Create(web("a", annotated(cause, "launch")))
	c.await("1:a=10", reasonComplete)
	c.edit(image("broken"), annotated(cause, "mistake"))
	c.await("1:a=8 2:broken=5", reasonUpdated)
	rollout("status --watch=false", "5 out of 10 new replicas have been updated")

	rollout("undo", "rolled back")
	c.await("2:broken=0 3:a=10", reasonComplete)
	rollout("restart", "restarted")
	c.await("2:broken=0 3:a=0 4:a=10", reasonComplete)
	rollout("status --timeout=1m --revision=4", "successfully rolled out")
	rollout("history", "REVISION CHANGE-CAUSE", "2 mistake", "3 launch", "4 launch")
}
