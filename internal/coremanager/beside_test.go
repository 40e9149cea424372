package coremanager

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/process"
)

// kubeadmArgs are the flags that kubeadm sets, but for the kubeconfigs and the address,
// which each start adds, and with a gate that only the stock program knows.
func kubeadmArgs(t *testing.T, env *looptest.Env) []string {
	t.Helper()
	dir, ca := t.TempDir(), env.ControlPlane.CAFile()
	signer := looptest.Must(pki.OpenAuthority(dir, "signer"))(t)
	return []string{
		"--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16", "--service-cluster-ip-range=10.96.0.0/16", "--cluster-name=kubernetes",
		"--client-ca-file=" + ca, "--requestheader-client-ca-file=" + signer.CertFile, "--root-ca-file=" + ca,
		"--cluster-signing-cert-file=" + signer.CertFile, "--cluster-signing-key-file=" + filepath.Join(dir, "signer.pem"),
		"--service-account-private-key-file=" + env.ControlPlane.ServiceAccountKeyFile(),
		"--controllers=*,bootstrapsigner,tokencleaner", "--leader-elect=true", "--use-service-account-credentials=true",
		"--feature-gates=HPAScaleToZero=true",
	}
}

// startedByStock runs the stock program until it has said of each controller whether it starts.
func startedByStock(t *testing.T, env *looptest.Env, args ...string) (started []string) {
	t.Helper()
	dir := t.TempDir()
	kubeconfig, log := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "log")
	looptest.Must(0, env.ControlPlane.WriteKubeconfig(kubeconfig, "stock", "system:masters"))(t)
	stock := looptest.Must(process.Start(process.Command{Name: "stock", Path: stockProgram(t), Log: log, Args: append(slices.Clone(args),
		"--kubeconfig="+kubeconfig, "--secure-port=0", "--flex-volume-plugin-dir="+dir, "-v=1",
		// These only make it start sooner.
		"--use-service-account-credentials=false", "--kube-api-qps=1000", "--leader-elect=false",
	)}))(t)
	defer func() { looptest.Must(0, stock.Stop())(t) }()
	verdict := regexp.MustCompile(`"(Started controller|Warning: controller is disabled|Warning: skipping controller|Skipping a cloud provider controller|Controller is disabled by a feature gate)" controller="([a-z-]+)"`)
	env.Eventually("the stock manager has been through its controllers", func() error {
		text, err := os.ReadFile(log)
		verdicts := verdict.FindAllStringSubmatch(string(text), -1)
		if len(verdicts) < len(Declare().StockControllers) {
			return errors.Join(err, stock.Err(), fmt.Errorf("it has judged %d:\n%s", len(verdicts), text))
		}
		for _, v := range verdicts {
			if v[1] == "Started controller" {
				started = append(started, v[2])
			}
		}
		return nil
	})
	slices.Sort(started)
	return started
}

func TestWithItsComplementEachLoopOfAKubeadmClusterRunsOnce(t *testing.T) {
	env := looptest.New(t)
	kubeadm := kubeadmArgs(t, env)
	alone := startedByStock(t, env, kubeadm...)
	declared := []string{"bootstrap-signer-controller", "token-cleaner-controller"}
	for _, stock := range Declare().StockControllers {
		if stock.Default {
			declared = append(declared, stock.Name)
		}
	}
	slices.Sort(declared)
	if diff := cmp.Diff(alone, declared); diff != "" {
		t.Errorf("the default controllers (-stock +declared):\n%s", diff)
	}

	// A second --controllers would add to the first.
	rest := slices.DeleteFunc(kubeadm, func(arg string) bool { return strings.HasPrefix(arg, "--controllers=") })
	// The second splits two loops that were once one.
	for _, controllers := range []string{"*", "*,-taint-eviction-controller,-replicaset"} {
		args := append(slices.Clone(rest), "--leader-elect-resource-name=tropopause", "--controllers="+controllers+",bootstrapsigner,tokencleaner")
		ours := env.Start(command, args...)
		complement := looptest.Must(invoke(t, append([]string{"complement"}, args...)...))(t)
		together := startedByStock(t, env, append(slices.Clone(rest), "--controllers="+complement)...)
		for _, loop := range looptest.Must(ours.Loops())(t) {
			if loop.State == loopstatus.Running {
				together = append(together, loop.Name)
			}
		}
		slices.Sort(together)
		if diff := cmp.Diff(alone, together); diff != "" {
			t.Errorf("with %s (-stock alone +together):\n%s", complement, diff)
		}
		if want := `no effect" gate="HPAScaleToZero"`; !strings.Contains(ours.Logs(), want) {
			t.Errorf("the log lacks %s", want)
		}
		ours.Stop()
	}
}
