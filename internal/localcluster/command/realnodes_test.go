//go:build realnodes

package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/programs/programstest"
)

// keeper counts its starts on a filesystem. Its raw block volume has the kubelet
// make a loop device, which nothing but a sweep would free.
const keeper = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: files}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: raw}
spec: {accessModes: [ReadWriteOnce], volumeMode: Block, resources: {requests: {storage: 64Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: keeper}
spec:
  containers:
    - name: keeper
      image: registry.example.com/keeper:1
      args: [sh, -c, "printf x >> /files/starts; busybox sync; busybox cat /files/starts; echo; exec busybox sleep 3600"]
      volumeMounts: [{name: files, mountPath: /files}]
      volumeDevices: [{name: raw, devicePath: /dev/raw}]
  volumes:
    - {name: files, persistentVolumeClaim: {claimName: files}}
    - {name: raw, persistentVolumeClaim: {claimName: raw}}
`

// The clusters run side by side, as users' may.
func TestRealNodes(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Fatal("real nodes need root")
	}
	bin := t.TempDir()
	check(t, programstest.Build(bin, "cloud-controller-manager", "kube-controller-manager", "volume-node-plugin"))
	before := hostState()
	for name, test := range map[string]func(u user, bin string){"walk": testWalk, "life": testLife, "failures": testFailures, "example": testExample} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newUser(t), bin)
			if diff := cmp.Diff(before, hostState()); diff != "" {
				t.Errorf("the host has changed: %s", diff)
			}
		})
	}
}

func testWalk(u user, bin string) {
	config := u.config("{nodes: {count: 2, controlPlane: 1}}")
	up := u.start("up", "--real-nodes", "--walk", "--step-timeout", patience.String(), "--bin-dir", bin, "--config", config).await("Step 6")
	footprint := up.footprint()
	u.wantMatch(u.succeeds("exec", "kubectl", "get", "node", "node-1"), `control-plane`)
	<-up.await("Stopped.").done
	for _, want := range []string{
		`node-2 registered with the taint`, `answered by pod web-\S+ on node-\d$`, `mounted at /data \(/dev/loop\d+, ext4\)`, `The walk passed`,
	} {
		u.wantMatch(up.output(), want)
	}
	check(u.t, footprint.checkGone())
	if disks, _ := os.ReadDir(filepath.Join(u.dir, "nodes")); len(disks) != 1 {
		u.t.Errorf("want the disk of the one node that is not terminated, got %v", disks)
	}
}

// testLife takes one pod's data through a power cut and each way of ending a run.
func testLife(u user, bin string) {
	t := u.t
	system, err := programs.System("busybox")
	check(t, err)
	archive := filepath.Join(t.TempDir(), "keeper.tar")
	check(t, image.Program(archive, "registry.example.com/keeper:1", system["busybox"]))
	config := u.config(fmt.Sprintf("{nodes: {real: true, count: 1, images: [%q]}}", archive))
	up := u.start("up", "--bin-dir", bin, "--config", config).await("The cluster is up")
	u.kubectlApply(keeper)
	u.checkInside()
	u.awaitStarts(1)
	volumes := strings.Fields(u.succeeds("exec", "--", "kubectl", "get", "pv", "-o", "jsonpath={.items[*].metadata.name}"))
	footprintOf := func(up *running) footprint {
		f := up.footprint(volumes...)
		if len(f.loops) != 3 {
			t.Fatalf("want the loop devices of two disks and the kubelet's, got %v", f.loops)
		}
		return f
	}

	t.Log("Ctrl-C")
	f := footprintOf(up)
	if code := up.end(syscall.SIGINT); code != 0 {
		t.Fatalf("exit code %d:\n%s", code, up.output())
	}
	check(t, f.checkGone())

	t.Log("kill -9")
	up = u.start("up", "--bin-dir", bin).await("The cluster is up")
	u.awaitStarts(2)
	f = footprintOf(up)
	up.end(syscall.SIGKILL)
	u.eventually(f.checkGone)

	t.Log("kill -9 of the janitor too")
	up = u.start("up", "--bin-dir", bin).await("The cluster is up")
	u.awaitStarts(3)
	f = footprintOf(up)
	check(t, syscall.Kill(f.janitor, syscall.SIGKILL))
	up.end(syscall.SIGKILL)
	u.eventually(f.checkNoProcesses)
	if f.checkGone() == nil {
		t.Error("nothing is left for delete to remove")
	}
	u.succeeds("delete")
	check(t, f.checkGone())
	if entries, _ := os.ReadDir(u.dir); len(entries) != 1 {
		t.Errorf("want only the lock, got %v", entries)
	}
}

func (u user) eventually(check func() error) {
	u.t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(u.t.Context(), 300*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		u.t.Fatal(last)
	}
}

func (u user) awaitStarts(count int) {
	u.t.Helper()
	u.eventually(func() error {
		if output, _ := u.command("exec", "kubectl", "logs", "keeper").CombinedOutput(); string(output) != strings.Repeat("x", count)+"\n" {
			return fmt.Errorf("want %d starts, but the pod's log is %q", count, output)
		}
		return nil
	})
}

// checkInside checks what commands find in the router and on a node.
func (u user) checkInside() {
	u.checkExec("exec")
	u.checkExec("exec", "--node", "node-1")
	u.refused(u.command("exec", "--node", "node1", "true"), `did you mean "node-1"`)
	u.wantMatch(u.succeeds("exec", "cat", "/proc/net/route"), `\AIface.*\n(tropopause0\s.*\n)+\z`)
	onNode := func(script string) string { return u.succeeds("exec", "--node", "node-1", "--", "sh", "-ec", script) }
	u.wantMatch(onNode("uname -n; kubectl get nodes -o name; cat /proc/[0-9]*/comm 2>/dev/null || true"), `(?s)\Anode-1\nnode/node-1\n.*^kubelet$`)
	u.wantMatch(onNode("ctr -n k8s.io images ls -q"), `^registry.example.com/keeper:1$`)
	u.wantMatch(onNode("for path in /usr /proc/sys/kernel/core_pattern /sys/module /etc /var/lib; do test ! -w $path || echo $path; done"), `\A/etc\n/var/lib\n\z`)
	u.wantMatch(onNode("stat -c %a /run/tropopause/cloud /run/tropopause/cloud/*"), `\A755\n666\n644\n644\n\z`)
}

// testFailures needs no manager, and so its node stays as it registered.
func testFailures(u user, _ string) {
	t := u.t
	spec := func(images string) string {
		return u.config("{nodes: {real: true, count: 1, images: [" + images + "]}, coreManager: {implementation: none}, cloudManager: {implementation: none}}")
	}
	notAnImage := spec("")
	u.refused(u.command("up", "--config", spec(notAnImage)), "node-1 is stopped: import "+notAnImage+": ctr exited")

	up := u.start("up", "--config", spec("")).await("The cluster is up")
	u.wantMatch(u.succeeds("exec", "--", "kubectl", "get", "node", "node-1", "-o", "jsonpath={.spec.taints[*].key} {.status.addresses[*].type}"), `/uninitialized.* Hostname$`)
	t.Log("a power cut")
	u.succeeds("exec", "--node", "node-1", "touch", "/var/lib/kept", "/run/lost")
	// A suspended exec, as after Ctrl-Z, must not keep the node alive.
	suspended := u.start("exec", "--node", "node-1", "--", "sh", "-c", "echo started; exec sleep 600").await("started")
	check(t, suspended.cmd.Process.Signal(syscall.SIGSTOP))
	defer suspended.end(syscall.SIGCONT)
	u.succeeds("cloud", "stop", "node-1")
	u.eventually(func() error {
		for dir := range up.footprint().processes {
			if name := read(dir + "/comm"); name == "kubelet" || name == "containerd" {
				return errors.New(name + " still runs")
			}
		}
		return nil
	})
	u.refused(u.command("exec", "--node", "node-1", "true"), "node-1 is off")
	u.succeeds("cloud", "start", "node-1")
	// With no address in the Node, this goes by the node's name.
	u.eventually(func() error {
		return u.command("exec", "kubectl", "get", "--raw", "/api/v1/nodes/node-1/proxy/healthz").Run()
	})
	u.succeeds("exec", "--node", "node-1", "test", "-e", "/var/lib/kept", "-a", "!", "-e", "/run/lost")

	if code := suspended.end(syscall.SIGCONT); code != 128+int(syscall.SIGKILL) {
		t.Errorf("a command on a node that lost power gave exit code %d", code)
	}

	t.Log("kill -9 of the janitor alone")
	f := up.footprint()
	check(t, syscall.Kill(f.janitor, syscall.SIGKILL))
	if code := up.end(syscall.SIGTERM); code != 0 {
		t.Fatalf("exit code %d:\n%s", code, up.output())
	}
	check(t, f.checkGone())
}
