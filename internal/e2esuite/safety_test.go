package e2esuite

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
)

func suiteOn(o options, objects ...runtime.Object) *suite {
	return &suite{options: &o, client: fake.NewSimpleClientset(objects...), out: &printer{out: io.Discard}, id: "abcd1234"}
}

func TestNoClaimIsMadeThatCouldTakeSomeonesVolume(t *testing.T) {
	for name, c := range map[string]struct {
		volume v1.PersistentVolume
		atRisk bool
	}{
		"free":          {v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{StorageClassName: "fast"}}, true},
		"by annotation": {v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1.BetaStorageClassAnnotation: "fast"}}}, true},
		"claimed":       {v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{StorageClassName: "fast", ClaimRef: &v1.ObjectReference{Name: "data"}}}, false},
		"another class": {v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{StorageClassName: "slow"}}, false},
	} {
		c.volume.Name = "restored"
		s := suiteOn(options{storageClass: "fast"}, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}}, &c.volume)
		check := &trial{suite: s, check: check{name: "volumes/provision"}}
		_, err := check.newVolume(t.Context())
		_, claimErr := check.claims().Get(t.Context(), check.slug(), metav1.GetOptions{})
		why, _ := errors.AsType[skip](err)
		if claimed := claimErr == nil; claimed == c.atRisk || strings.Contains(string(why), "restored") != c.atRisk {
			t.Errorf("%s: a claim was made: %t, and the check ended with: %v", name, claimed, err)
		}
	}
}

// interruptedStop runs nodes/stopped, which is interrupted once the instance is off, and then the clean-up.
func interruptedStop(t *testing.T, cleanupTimeout time.Duration, start ...string) result {
	node := v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1.NodeSpec{ProviderID: "c://a"},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	s := suiteOn(options{
		target: target{cleanupTimeout: cleanupTimeout}, timeout: time.Minute,
		victim: "a", stopInstance: instanceCommand{"true"}, startInstance: start,
	}, &node)
	s.witnessed = []v1.Node{node}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s.out.out = onPhrase{"is marked as shut down", interrupt}
	if got := s.try(ctx, check{name: "nodes/stopped", run: (*trial).stoppedNodeIsKept}, ""); got.verdict != interrupted {
		t.Errorf("the check is %s: %s", got.verdict, got.message)
	}
	return s.cleanUp(t.Context())
}

type onPhrase struct {
	phrase string
	do     func()
}

func (o onPhrase) Write(line []byte) (int, error) {
	if strings.Contains(string(line), o.phrase) {
		o.do()
	}
	return len(line), nil
}

// Ctrl-C reaches a running command too, and a cloud refuses to start what is still stopping.
func TestAStartThatFailsIsRepeated(t *testing.T) {
	dir := t.TempDir()
	got := interruptedStop(t, time.Minute, "sh", "-c", `cd "$0" && if mkdir tried; then kill -KILL $$; else mkdir started; fi`, dir)
	if _, err := os.Stat(filepath.Join(dir, "started")); err != nil || got.verdict != passed {
		t.Errorf("the start left %v, and the clean-up is %s: %s", err, got.verdict, got.message)
	}
}

func TestAnInstanceThatStaysStoppedIsLeftBehind(t *testing.T) {
	if got := interruptedStop(t, time.Nanosecond, "false"); got.verdict != failed || !strings.Contains(got.message, "the instance of a may still be stopped") {
		t.Errorf("the clean-up is %s: %s", got.verdict, got.message)
	}
}

func TestARunThatCannotStartStillWritesJUnit(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "junit.xml")
	Execute([]string{"run", "--kubeconfig=" + filepath.Join(dir, "missing"), "--junit=" + file}, io.Discard, io.Discard)
	var report struct {
		Suite junitSuite `xml:"testsuite"`
	}
	text, err := os.ReadFile(file)
	if err := errors.Join(err, xml.Unmarshal(text, &report)); err != nil || report.Suite.Errors != 1 || !strings.Contains(string(text), "no such file") {
		t.Errorf("got %v, from:\n%s", err, text)
	}
}
