package podgc

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/tainteviction"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// Taint eviction shares this package's API server: a failover takes both loops.
func TestMain(m *testing.M) { looptest.Main(m) }

// hold keeps a deleted pod where the test can see it.
const hold = "example.com/hold"

func bothLoops(quarantine time.Duration) looptest.Command {
	return looptest.Only(tainteviction.Controller, func() manager.Controller { return declare(quarantine, serverDelay) })
}

type scene struct{ *vt.Cluster }

// addNode makes a node that has never been ready.
func (s scene) addNode(name string, taints ...string) {
	s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	s.taint(name, taints...)
}

func (s scene) taint(name string, keys ...string) {
	s.Nodes.Edit(name, func(node *v1.Node) {
		node.Spec.Taints = []v1.Taint{{Key: "harmless", Effect: v1.TaintEffectNoSchedule}}
		for _, key := range keys {
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoExecute})
		}
	})
}

func tolerating(seconds *int64) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute, TolerationSeconds: seconds}}
	}
}

func held(pod *v1.Pod) { pod.Finalizers = []string{hold} }

func (s scene) addPod(name, node string, edits ...func(*v1.Pod)) {
	pod := vt.Pod(name, node)
	for _, edit := range edits {
		edit(pod)
	}
	s.Pods.Create(pod)
}

// has takes, for each pod, its name, phase, any grace period of its deletion and any reason for its disruption.
func (s scene) has(want ...string) func() error {
	return vt.Equal(func() (got []string) {
		for _, pod := range looptest.Must(s.Client.CoreV1().Pods("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
			line := pod.Name + " " + string(pod.Status.Phase)
			if grace := pod.DeletionGracePeriodSeconds; grace != nil {
				line += fmt.Sprintf(" %ds", *grace)
			}
			for _, c := range pod.Status.Conditions {
				if c.Type == v1.DisruptionTarget && c.Status == v1.ConditionTrue {
					line += " " + c.Reason
				}
			}
			got = append(got, line)
		}
		return got
	}, want)
}

func (s scene) assertMetric(p *looptest.Process, series string) {
	s.T.Helper()
	if page := looptest.Must(p.Get("/metrics"))(s.T); !strings.Contains(page, "\n"+series+" ") || strings.Contains(page, "\n"+series+" 0\n") {
		s.T.Errorf("%s counts nothing", series)
	}
}
