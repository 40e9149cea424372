package looptest

import (
	"path/filepath"

	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

// StartStock runs the stock kube-controller-manager, as an administrator and with
// its rate limit lifted, until stop is called or the test ends.
func (e *Env) StartStock(args ...string) (stop func()) {
	t, dir := e.t, e.t.TempDir()
	t.Helper()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := e.ControlPlane.WriteKubeconfig(kubeconfig, "stock", "system:masters"); err != nil {
		t.Fatal(err)
	}
	stock := Must(process.Start(process.Command{
		Name: "the stock manager",
		Path: Must(programs.Find(t.Context(), "kube-controller-manager", nil))(t),
		Log:  filepath.Join(dir, "log"),
		Args: append([]string{
			"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0",
			"--flex-volume-plugin-dir=" + filepath.Join(dir, "flex"), "--kube-api-qps=1000", "--kube-api-burst=1000",
		}, args...),
	}))(t)
	stop = func() {
		if err := stock.Err(); err != nil {
			t.Error(err)
		}
		if err := stock.Stop(); err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(stop)
	return stop
}
