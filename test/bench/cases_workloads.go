package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tropopause/tropopause/test/bench/fleet"
)

// replicas is the size of a Deployment, unless its case says otherwise.
const replicas = 20

// slowRuns bounds the runs of a case whose trials take about a minute.
func (p plan) slowRuns() int { return min(p.runs, 3) }

func created(resource string) goal {
	return goal{resource, func(e watch.Event) bool { return e.Type == watch.Added }}
}

func deleted(resource string) goal {
	return goal{resource, func(e watch.Event) bool { return e.Type == watch.Deleted }}
}

// startCore starts a core manager, and returns once it has made and collected a pod.
func (r *rig) startCore(ctx context.Context, who contender) (*running, error) {
	child, err := r.start(ctx, who)
	if err != nil {
		return nil, err
	}
	deployments := r.client.AppsV1().Deployments(metav1.NamespaceDefault)
	if _, err := r.observe(ctx, created("pods"), "", 1, func() error {
		_, err := deployments.Create(ctx, fleet.Deployment("probe", 1, fleet.PlainPod()), metav1.CreateOptions{})
		return err
	}); err != nil {
		return nil, err
	}
	if _, err := r.observe(ctx, deleted("pods"), "", 1, func() error { return deployments.Delete(ctx, "probe", metav1.DeleteOptions{}) }); err != nil {
		return nil, err
	}
	// The stock manager starts its loops one by one.
	return child, pause(ctx, 3*time.Second)
}

// deploy makes the Deployments from first up to total, and times them until every pod exists.
func (r *rig) deploy(ctx context.Context, first, total, size int) (seconds float64, err error) {
	var began time.Time
	seen, err := r.observe(ctx, created("pods"), "", (total-first)*size, func() error {
		began = time.Now()
		return inParallel(ctx, total-first, func(ctx context.Context, i int) error {
			_, err := r.client.AppsV1().Deployments(apps).Create(ctx, fleet.Deployment(appName(first+i), size, fleet.PlainPod()), metav1.CreateOptions{})
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return seen.last().Sub(began).Seconds(), converge(ctx, func() error { return r.checkDeployments(ctx, total, size, 0) })
}

// deploymentsCase also counts the writes that follow the last pod, such as status and events.
func deploymentsCase(p plan) benchCase {
	count := p.count(100)
	t := trial{core: true, audit: true, prepare: seededApps(0, 0, 0), measure: func(ctx context.Context, r *rig) error {
		if _, err := r.startCore(ctx, r.who); err != nil {
			return err
		}
		from := time.Now()
		seconds, err := r.deploy(ctx, 0, count, replicas)
		if err != nil {
			return err
		}
		writes, err := r.writesUntilRest(ctx, from)
		r.record("time", seconds)
		r.recordWrites(writes)
		return err
	}}
	return benchCase{
		name: "deployments", title: fmt.Sprintf("%d Deployments of %d, all Pods created", count, replicas), basis: fmt.Sprintf("runs: %d", p.runs),
		trials:  t.interleaved(p.runs, ours, tuned),
		metrics: []metric{{"time", "%s s"}, {"writes", "%s writes"}},
		targets: func(s *samples) []target {
			return []target{{"%sx tuned", s.ratio("time", tuned), 1}, {"%s writes", s.median(ours, "writes"), s.median(tuned, "writes") - 1}}
		},
	}
}

// writesUntilRest returns once the contender has written only its lease for three seconds.
func (r *rig) writesUntilRest(ctx context.Context, from time.Time) (map[string]int, error) {
	var before map[string]int
	for {
		if err := pause(ctx, 3*time.Second); err != nil {
			return nil, err
		}
		writes, err := r.writesSince(from)
		if err != nil || maps.Equal(writes, before) {
			return writes, err
		}
		before = writes
	}
}

// teardownCase times from the deletion of a namespace until it is gone. Stock at its
// defaults is not held back by its rate limit here, so it has the machine to itself too.
func teardownCase(p plan) benchCase {
	count := p.count(100)
	t := trial{core: true, prepare: seededApps(0, 0, 0), measure: func(ctx context.Context, r *rig) error {
		if err := r.startWithDeployments(ctx, count); err != nil {
			return err
		}
		var began time.Time
		seen, err := r.observe(ctx, deleted("namespaces"), apps, 1, func() error {
			began = time.Now()
			return r.client.CoreV1().Namespaces().Delete(ctx, apps, metav1.DeleteOptions{})
		})
		if err != nil {
			return err
		}
		r.record("time", seen.last().Sub(began).Seconds())
		return r.checkNamespaceIsGone(ctx)
	}}
	return benchCase{
		name: "teardown", title: fmt.Sprintf("delete a namespace with %d Deployments of %d", count, replicas), basis: fmt.Sprintf("runs: %d", p.slowRuns()),
		trials:  t.interleaved(p.slowRuns(), ours, tuned, stock),
		metrics: []metric{{"time", "%s s"}},
		targets: func(s *samples) []target {
			return []target{{"%sx tuned", s.ratio("time", tuned), 0.5}, {"%sx stock", s.ratio("time", stock), 1}}
		},
	}
}

// startWithDeployments leaves the trial's contender at rest. Tuned makes the pods for
// every contender, so that all have as many events to delete.
func (r *rig) startWithDeployments(ctx context.Context, count int) error {
	predecessor, err := r.startCore(ctx, tuned)
	if err != nil {
		return err
	}
	if _, err := r.deploy(ctx, 0, count, replicas); err != nil {
		return err
	}
	for before, events := -1, 0; events != before; {
		if err := pause(ctx, time.Second); err != nil {
			return err
		}
		before = events
		if events, err = countOf(ctx, r.client.CoreV1().RESTClient(), "events"); err != nil {
			return err
		}
	}
	if err := r.retire(ctx, predecessor); err != nil {
		return err
	}
	_, err = r.startCore(ctx, r.who)
	return err
}

// checkNamespaceIsGone looks behind the namespace: the API server would still list what was left in it.
func (r *rig) checkNamespaceIsGone(ctx context.Context) error {
	if _, err := r.client.CoreV1().Namespaces().Get(ctx, apps, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("the namespace is not gone"), err)
	}
	core, workloads := r.client.CoreV1().RESTClient(), r.client.AppsV1().RESTClient()
	return errors.Join(
		checkCount(ctx, core, "pods", 0), checkCount(ctx, core, "events", 0),
		checkCount(ctx, core, "serviceaccounts", 0), checkCount(ctx, core, "configmaps", 0),
		checkCount(ctx, workloads, "replicasets", 0), checkCount(ctx, workloads, "deployments", 0),
	)
}

// podScalingCase grows one namespace to the small size and then on to the large, so
// that no pod is made twice. The large figures are totals from the empty namespace.
func podScalingCase(p plan) benchCase {
	const size = 100
	small := p.count(250)
	t := trial{who: ours, core: true, patience: time.Hour, prepare: seededApps(0, 0, 0), measure: func(ctx context.Context, r *rig) error {
		child, err := r.startCore(ctx, r.who)
		if err != nil {
			return err
		}
		idle, err := child.cpuSeconds()
		if err != nil {
			return err
		}
		elapsed := 0.0
		grow := func(name string, from, to int) error {
			seconds, err := r.deploy(ctx, from, to, size)
			if err != nil {
				return err
			}
			elapsed += seconds
			cpu, cpuErr := child.cpuSeconds()
			mib, err := child.anonymousMiB(ctx)
			r.record(name+" time", elapsed)
			r.record(name+" cpu", cpu-idle)
			r.record(name+" memory", mib)
			return errors.Join(cpuErr, err)
		}
		if err := grow("small", 0, small); err != nil {
			return err
		}
		return grow("large", small, small*growth)
	}}
	return benchCase{
		name: "scale-pods", title: fmt.Sprintf("from %d to %d pods, in Deployments of %d", small*size, small*size*growth, size), basis: "runs: 1",
		trials: []trial{t, podScalingFloor(small * size)},
		metrics: []metric{
			{"small time", "from %s s"}, {"small cpu", "%s s of CPU"}, {"small memory", "%s MiB"},
			{"large time", "to %s s"}, {"large cpu", "%s s of CPU"}, {"large memory", "%s MiB"},
		},
		targets: func(s *samples) []target {
			grew := func(metric string) float64 { return s.median(ours, "large "+metric) / s.median(ours, "small "+metric) }
			return []target{{"%sx the time", grew("time"), growth}, {"%sx the memory", grew("memory"), growth}}
		},
	}
}

// podScalingFloor makes as many pods with no manager, to show how the API server itself scales.
func podScalingFloor(small int) trial {
	return trial{who: floor, core: true, patience: time.Hour, prepare: seededApps(0, 0, 0), measure: func(ctx context.Context, r *rig) error {
		began := time.Now()
		grow := func(name string, count int) error {
			err := inParallel(ctx, count, func(ctx context.Context, _ int) error {
				pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: string(uuid.NewUUID())}, Spec: fleet.PlainPod().Spec}
				_, err := r.client.CoreV1().Pods(apps).Create(ctx, pod, metav1.CreateOptions{})
				return err
			})
			r.record(name+" time", time.Since(began).Seconds())
			return err
		}
		if err := grow("small", small); err != nil {
			return err
		}
		return grow("large", small*(growth-1))
	}}
}
