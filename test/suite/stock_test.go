package suite_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tropopause/tropopause/internal/looptest"
)

// The suite is for any manager, so it must ask for nothing that only ours does.
func TestTheStockLoopsPass(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	program := filepath.Join(dir, "stock")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", program, "../bench/stock").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	c := startCluster(t)
	stock := exec.CommandContext(t.Context(), program, "--kubeconfig="+c.Kubeconfig(), "--leader-elect=false", "--secure-port=0",
		"--cluster-cidr=10.244.0.0/16", "--allocate-node-cidrs", "--route-reconciliation-period=1s", "--node-monitor-period=500ms",
		"--concurrent-service-syncs=8", "--cloud-provider=local", "--cloud-config="+filepath.Join(c.dir, "cloud-config.yaml"))
	log := looptest.Must(os.Create(filepath.Join(dir, "log")))(t)
	defer log.Close()
	stock.Stderr, stock.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	looptest.Must(0, stock.Start())(t)
	t.Cleanup(func() {
		if err := stock.Wait(); t.Failed() {
			t.Logf("the stock manager ended with %v:\n%s", err, looptest.Must(os.ReadFile(log.Name()))(t))
		}
	})

	c.waitUntilReady(t, "node-2")
	c.start(t, "run", append(c.stopAndStart(t, "node-2"), c.instanceFlag(t, "--delete-instance", "terminate"), "--observe=2s", "--skip=volumes", "--first-port=10000")...).
		exits(0, "14 passed, 0 failed", "Nothing is left behind")
}
