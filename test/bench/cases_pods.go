package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tropopause/tropopause/test/bench/fleet"
)

// podMemoryCase reads memory once Go's collection every two minutes has had its turn.
func podMemoryCase(p plan) benchCase {
	nodes, count, settle := p.count(1000), p.count(500), p.window(3*time.Minute, 20*time.Second)
	t := trial{core: true, waits: true, patience: 30 * time.Minute, prepare: seededApps(nodes, count, replicas), measure: func(ctx context.Context, r *rig) error {
		child, err := r.startServing(ctx, count, replicas)
		if err != nil {
			return err
		}
		if err := pause(ctx, settle); err != nil {
			return err
		}
		mib, err := child.anonymousMiB(ctx)
		if err != nil {
			return err
		}
		r.record("memory", mib)
		return r.checkServing(ctx, count, replicas)
	}}
	return benchCase{
		name: "pod-memory", title: fmt.Sprintf("anonymous memory with %d nodes and %d pods", nodes, count*replicas),
		basis:   fmt.Sprintf("runs: 1, read after %.0f s", settle.Seconds()),
		trials:  t.each(ours, tuned),
		metrics: []metric{{"memory", "%s MiB"}},
		targets: func(s *samples) []target { return []target{{"%sx tuned", s.ratio("memory", tuned), 0.5}} },
	}
}

// startServing returns once the contender has caught up with the seeded applications.
func (r *rig) startServing(ctx context.Context, count, size int) (*running, error) {
	child, err := r.startCore(ctx, r.who)
	if err != nil {
		return nil, err
	}
	return child, converge(ctx, func() error { return r.checkServing(ctx, count, size) })
}

// readinessCase turns pods unready and ready again, one at a time, with the manager at rest before each change.
func readinessCase(p plan) benchCase {
	size := p.count(1000)
	changes := min(size, 20)
	t := trial{core: true, prepare: seededApps(p.count(100), 1, size), measure: func(ctx context.Context, r *rig) error {
		if _, err := r.startServing(ctx, 1, size); err != nil {
			return err
		}
		for i := range changes {
			name := podName(0, i*size/changes)
			if _, err := r.timeReadiness(ctx, name, false); err != nil {
				return err
			}
			took, err := r.timeReadiness(ctx, name, true)
			if err != nil {
				return err
			}
			r.record("time", took.Seconds()*1000)
		}
		return converge(ctx, func() error { return r.checkServing(ctx, 1, size) })
	}}
	return benchCase{
		name: "readiness", title: fmt.Sprintf("a pod turns ready, to its EndpointSlice, in a Service of %d", size),
		basis:   fmt.Sprintf("pods: %d, in %d runs", changes*p.slowRuns(), p.slowRuns()),
		trials:  t.interleaved(p.slowRuns(), ours, tuned),
		metrics: []metric{{"time", "%s ms"}},
		targets: func(s *samples) []target { return []target{{"%sx tuned", s.ratio("time", tuned), 1}} },
	}
}

// timeReadiness times from just before the write of a pod's status until a slice shows it.
func (r *rig) timeReadiness(ctx context.Context, name string, ready bool) (time.Duration, error) {
	pod, err := r.client.CoreV1().Pods(apps).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	fleet.SetReady(pod, ready)
	shown := goal{"endpointslices", func(e watch.Event) bool {
		return slices.ContainsFunc(e.Object.(*discoveryv1.EndpointSlice).Endpoints, func(e discoveryv1.Endpoint) bool {
			return e.TargetRef != nil && e.TargetRef.Name == name && isReady(e) == ready
		})
	}}
	var began time.Time
	seen, err := r.observe(ctx, shown, "", 1, func() error {
		if err := pause(ctx, time.Second/2); err != nil {
			return err
		}
		began = time.Now()
		return r.report(ctx, pod)
	})
	if err != nil {
		return 0, err
	}
	return seen.last().Sub(began), nil
}

func isReady(e discoveryv1.Endpoint) bool { return e.Conditions.Ready == nil || *e.Conditions.Ready }

// report writes a pod's status as its kubelet would.
func (r *rig) report(ctx context.Context, pod *v1.Pod) error {
	_, err := r.client.CoreV1().Pods(apps).UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"})
	return err
}
