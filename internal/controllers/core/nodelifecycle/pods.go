package nodelifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

func nodeOfReadyPod(pod *v1.Pod) []string {
	if podReadiness(pod) == nil {
		return nil
	}
	return []string{pod.Spec.NodeName}
}

// podMarks remembers which pods were marked during each node's present outage.
// A pod that is ready again has a live kubelet, and marking it twice starts a fight.
type podMarks struct {
	mu      sync.Mutex
	outages map[string]*outage
}

type outage struct {
	status v1.ConditionStatus
	since  metav1.Time
	// marked is used only by the sync of its node.
	marked sets.Set[types.UID]
}

func (m *podMarks) during(name string, ready *v1.NodeCondition) sets.Set[types.UID] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.outages[name]; o == nil || o.status != ready.Status || !o.since.Equal(&ready.LastTransitionTime) {
		m.outages[name] = &outage{ready.Status, ready.LastTransitionTime, sets.New[types.UID]()}
	}
	return m.outages[name].marked
}

func (m *podMarks) forget(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.outages, name)
}

func (c *controller) podChanged(_, after *v1.Pod) {
	if after == nil {
		return
	}
	if node, err := c.nodes.Get(after.Spec.NodeName); err == nil && readinessInDoubt(after, node) {
		c.readiness.Add(node.Name)
	}
}

// markPods takes the pods of a failed node out of their Services.
func (c *controller) markPods(ctx context.Context, name string) error {
	node, _ := c.nodes.Get(name) // Nil if there is none.
	if node == nil || failureTaint(node) == "" {
		c.marks.forget(name)
		return nil
	}
	marked := c.marks.during(name, condition(node, v1.NodeReady))
	var doubted []*v1.Pod
	for _, pod := range c.readyPodsByNode.Get(name) {
		if readinessInDoubt(pod, node) && !marked.Has(pod.UID) {
			doubted = append(doubted, pod)
		}
	}
	if len(doubted) == 0 {
		return nil
	}

	current, err := live.Get(ctx, c.loop.Client.CoreV1().Nodes().Get, name)
	if err != nil {
		return fmt.Errorf("confirming that node %s is not ready: %w", name, err)
	}
	if current == nil || current.UID != node.UID || readyStatus(current) != readyStatus(node) {
		return manager.Wait(time.Second, "the node has changed, and the cache is behind")
	}
	var failures []error
	for _, pod := range doubted {
		if err := c.markNotReady(ctx, pod); err != nil {
			failures = append(failures, err)
		} else {
			marked.Insert(pod.UID)
		}
	}
	return errors.Join(failures...)
}

func (c *controller) markNotReady(ctx context.Context, pod *v1.Pod) error {
	changed := pod.DeepCopy()
	ready := podReadiness(changed)
	ready.Status, ready.LastTransitionTime = v1.ConditionFalse, metav1.Now()
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace), pod, changed, "status")
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("marking pod %s/%s not ready: %w", pod.Namespace, pod.Name, err)
	}
	c.loop.Wrote(ctx, written)
	c.loop.Events.Event(written, v1.EventTypeWarning, "NodeNotReady", "Node is not ready")
	return nil
}
