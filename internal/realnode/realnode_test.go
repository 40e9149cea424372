package realnode

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/process"
)

// A kubelet only warns of a field that it does not know.
func TestKubeletConfigurationHasOnlyKnownFields(t *testing.T) {
	for _, taints := range [][]shape.Taint{nil, {{Key: "example.com/gpu", Value: "true", Effect: "NoExecute"}}} {
		files := Config{Name: "node-1", Address: netip.MustParseAddr("10.0.0.2"), Taints: taints}.configuration()
		var config kubelet.KubeletConfiguration
		if err := yaml.UnmarshalStrict([]byte(files[kubeletConfig]), &config); err != nil {
			t.Fatal(err)
		}
		if got := config.RegisterWithTaints; len(got) != len(taints) || len(got) > 0 && got[0].ToString() != "example.com/gpu=true:NoExecute" {
			t.Errorf("the taints %v became %v", taints, got)
		}
	}
}

func TestLoopNumbersLeaveRoomForPartitions(t *testing.T) {
	for maxPartitions, shift := range map[string]int{"": 0, "0\n": 0, "7\n": 3, "15\n": 4} {
		if got, want := planLoopDevices(make([]string, 8), maxPartitions), (loopDevices{8 + spareLoops, shift}); got != want {
			t.Errorf("max_part %q gave %v, want %v", maxPartitions, got, want)
		}
	}
}

func TestNothingIsWrittenAfterAFailedStep(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	f := &mounter{}
	f.do("cover the folder", func() error { return errors.New("refused") })
	f.write(path, nil, 0o600)
	if _, err := os.Stat(path); err == nil || fmt.Sprint(f.err) != "cover the folder: refused" {
		t.Errorf("the file gives %v, and the steps %v", err, f.err)
	}
}

func TestServiceIsRestartedUntilItFailsTooOften(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	command := process.Command{Name: "kubelet", Path: "/bin/sh", Args: []string{"-c", "echo no cgroups; exit 3"}, Log: log}
	err := restarts{settled: time.Hour, limit: 3}.run(t.Context(), command)
	if want := "kubelet exited (exit status 3): no cgroups (log: " + log + ")"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if output, _ := os.ReadFile(log); strings.Count(string(output), "\n") != 3 {
		t.Errorf("want three runs, got %q", output)
	}
}

// Out of memory, the host would kill its own programs before a critical pod.
func TestPodsCannotOutrankTheHostsPrograms(t *testing.T) {
	if config := (Config{}).configuration()[containerdConfig]; !strings.Contains(config, "\nrestrict_oom_score_adj = true\n") {
		t.Errorf("containerd may lower OOM scores:\n%s", config)
	}
}
