package command

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tropopause/tropopause/internal/programs"
)

func TestSimulatedClusterWithNoManagers(t *testing.T) {
	u := newUser(t)
	u.refused(u.command("exec", "--", "true"), "no cluster is running in "+u.dir)
	u.refused(u.command("exec"), "exec needs a command")
	u.refused(u.command("exec", "--node=", "true"), "--node is empty")
	u.refused(user{t, u.dir + ":2"}.command("exec", "true"), "has a colon")

	config := u.config("{nodes: {count: 2, controlPlane: 1}, coreManager: {implementation: none}, cloudManager: {implementation: none}}")
	u.refused(u.command("up", "--walk", "--config", config), "--walk needs both managers")
	up := u.start("up", "--config", config).await("The cluster is up")

	objects := u.succeeds("exec", "kubectl", "get", "csidrivers,storageclasses,clusterroles", "-o", "name")
	if strings.Contains(objects, "tropopause") || strings.Contains(objects, "storageclass") {
		t.Errorf("a manager that is left out has objects:\n%s", objects)
	}
	u.wantMatch(u.succeeds("exec", "--", "kubectl", "get", "nodes", "-l", "node-role.kubernetes.io/control-plane",
		"-o", `jsonpath={range .items[*]}{.metadata.name} {.spec.taints[*].key}{end}`), `^node-1 [^-]*node-role.kubernetes.io/control-plane[^-]*(not-ready)?$`)
	u.checkExec("exec")
	u.refused(u.command("exec", "--node", "node-1", "true"), "nodes are simulated")

	u.checkStopAndStart(up)
	u.checkExecFollowsAnApply(config)
	u.succeeds("stop")
	u.refused(u.command("exec", "--", "true"), "no cluster is running")
}

// checkStopAndStart leaves the cluster running in the background.
func (u user) checkStopAndStart(up *running) {
	u.t.Helper()
	nodes := []string{"exec", "kubectl", "get", "nodes", "-o", "custom-columns=:.metadata.name,:.metadata.uid"}
	before := u.succeeds(nodes...)
	u.wantMatch(u.succeeds("stop"), "^Stopped the cluster")
	if up.await("Stopped."); up.wait() != 0 {
		u.t.Errorf("a stopped 'up' failed:\n%s", up.output())
	}
	u.wantMatch(u.succeeds("stop"), "^No cluster is running")

	u.t.Cleanup(func() { u.succeeds("stop") })
	u.wantMatch(u.succeeds("start"), "^cluster/local running$")
	if after := u.succeeds(nodes...); after != before {
		u.t.Errorf("the Nodes were:%sand are:%s", before, after)
	}
}

// checkExecFollowsAnApply changes the programs as another Kubernetes version would, with nothing to fetch.
func (u user) checkExecFollowsAnApply(config string) {
	u.t.Helper()
	assets := u.t.TempDir()
	for _, name := range []string{"kubectl", "kube-apiserver", "kube-scheduler"} {
		path, err := programs.Find(u.t.Context(), name, u.t.Output())
		check(u.t, err)
		check(u.t, os.Symlink(path, filepath.Join(assets, name)))
	}
	kubectl := filepath.Join(assets, "kubectl")
	check(u.t, os.Remove(kubectl))
	check(u.t, os.WriteFile(kubectl, []byte("#!/bin/sh\necho the next kubectl\n"), 0o700))
	apply := u.command("apply", "-f", config)
	apply.Env = append(apply.Env, "KUBEBUILDER_ASSETS="+assets)
	if output, err := apply.CombinedOutput(); err != nil {
		u.t.Fatalf("apply: %v\n%s", err, output)
	}
	u.wantMatch(u.succeeds("exec", "kubectl", "version"), "^the next kubectl$")
}

// checkExec checks what the exec command passes on.
func (u user) checkExec(exec ...string) {
	u.t.Helper()
	shell := func(script string) []string { return append(exec[:len(exec):len(exec)], "--", "sh", "-c", script) }

	var stdout, stderr bytes.Buffer
	cmd := u.command(shell("cat; pwd >&2; exit 7")...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Dir = strings.NewReader("typed"), &stdout, &stderr, "/usr"
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 7 || stdout.String() != "typed" || stderr.String() != "/usr\n" {
		u.t.Errorf("got %v, %q and %q", err, &stdout, &stderr)
	}
	cmd = u.command(append(exec[:len(exec):len(exec)], "no-such-program")...)
	if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 127 || !bytes.Contains(output, []byte("no-such-program")) {
		u.t.Errorf("a missing program gave %v: %s", err, output)
	}
	if code := u.start(shell("trap 'exit 9' TERM; echo started; while sleep 0.1; do :; done")...).await("started").end(syscall.SIGTERM); code != 9 {
		u.t.Errorf("SIGTERM gave exit code %d", code)
	}

	// The pipe ends only when the command has died too.
	output, theirs, err := os.Pipe()
	check(u.t, err)
	defer output.Close()
	cmd = u.command(shell("echo; for i in $(seq 600); do sleep 0.1; done; echo survived")...)
	cmd.Stdout = theirs
	check(u.t, cmd.Start())
	check(u.t, theirs.Close())
	_, err = output.Read(make([]byte, 1))
	check(u.t, err)
	check(u.t, cmd.Process.Kill())
	_ = cmd.Wait()
	if n, _ := output.Read(make([]byte, 1)); n > 0 {
		u.t.Error("the command outlived a killed exec")
	}
}

func TestRealNodesNeedRoot(t *testing.T) {
	u := newUser(t)
	cmd := u.command("up", "--real-nodes")
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	u.refused(cmd, "real nodes need root")
	if _, err := os.Stat(u.dir); err == nil {
		t.Error("a state folder was made")
	}
}
