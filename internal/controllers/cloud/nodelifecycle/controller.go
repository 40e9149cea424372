// Package nodelifecycle asks the cloud about Nodes that are not Ready. It taints
// those whose instance is stopped, and deletes those whose instance is provably gone.
package nodelifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// fewSuspects is how many Nodes are asked about singly, not through a list.
const fewSuspects = 2

type options struct {
	workers     int32
	period      time.Duration
	deleteNodes bool
	minAge      time.Duration
	failover    bool
	// failoverFlag tells a false that was given from the default.
	failoverFlag *pflag.Flag
}

// Controller declares the node lifecycle loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:        "cloud-node-lifecycle-controller",
		Aliases:     []string{"cloud-node-lifecycle"},
		Summary:     "Taints Nodes whose instance is stopped, and deletes those whose instance is gone.",
		Account:     "node-controller",
		EventSource: "cloud-node-lifecycle-controller",
		Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:       []rbacv1.PolicyRule{access.Rule("", "nodes", "patch delete")},
		Flags: func(fs *pflag.FlagSet) {
			fs.Int32Var(&o.workers, "concurrent-node-lifecycle-syncs", 0, "Nodes checked at once. 0 means 32, or 1 for a provider that does not declare concurrent calls safe.")
			fs.DurationVar(&o.period, "node-monitor-period", 5*time.Second, "How often the cloud is asked about Nodes that are not Ready.")
			fs.BoolVar(&o.deleteNodes, "delete-nodes", true, "Delete Nodes whose instance is gone. If false, they only get a Warning.")
			fs.DurationVar(&o.minAge, "node-deletion-min-age", 3*time.Minute, "A younger Node is deleted only if the cloud reports its instance as terminated.")
			fs.BoolVar(&o.failover, "fail-over-stopped-nodes", false, "Give the out-of-service taint to Nodes whose instance is off, so that their pods and volumes move at once. Unless given, it is on for azure.")
			o.failoverFlag = fs.Lookup("fail-over-stopped-nodes")
		},
		Validate: func() error {
			var age error
			if o.minAge < 0 {
				age = fmt.Errorf("--node-deletion-min-age is %s: give a duration of 0s or more", o.minAge)
			}
			return errors.Join(age, cloud.WorkerCount("--concurrent-node-lifecycle-syncs", o.workers), cloud.Positive("--node-monitor-period", o.period))
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, o) },
	}
}

type controller struct {
	options
	loop      *manager.Loop
	cloud     *cloud.Cloud
	instances *cloud.Instances
	nodes     corelisters.NodeLister
	worker    *manager.Worker[string]
	witnesses *witnesses
	absences  *absences
	easing    easing

	mu   sync.Mutex
	pass pass
	// unchecked are the Nodes that the timed pass has yet to reach.
	unchecked  sets.Set[string]
	timedSince time.Time
}

// pass is one round of checks.
type pass struct {
	began time.Time
	// bulk is set when a list costs less than asking about each Node.
	bulk bool
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, o options) error {
	instances, ok := cl.Instances()
	if !ok {
		return manager.Skip("the provider has no instances")
	}
	if !o.failoverFlag.Changed {
		o.failover = cl.FailsOverByDefault()
	}
	registerMetrics()
	instances.Observe = countCall
	nodes := loop.Informers.Core().V1().Nodes()
	c := &controller{options: o, loop: loop, cloud: cl, instances: instances, nodes: nodes.Lister(), absences: newAbsences()}
	c.easing.byNode = map[types.UID]spell{}
	c.witnesses = newWitnesses(cl, instances, c.ownedNodes)
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name:        "cloud-node-lifecycle",
		Concurrency: cl.Workers(o.workers, 32),
		Timeout:     cl.SyncTimeout(),
		MinBackoff:  o.period,
		MaxBackoff:  6 * o.period,
		Sync:        c.sync,
	})
	manager.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
		if before != nil && (!cl.Owns(after) || cloud.Ready(after)) {
			c.absences.forget(before.UID)
			c.easing.note(before.UID, "", time.Now())
		}
		if cl.Owns(after) && cloud.Ready(after) && !slices.Equal(after.Spec.Taints, taintsFor(after, nodeReady, cl.FailsOverByDefault())) {
			c.worker.Add(after.Name)
		}
	})
	loop.OnStart(func(context.Context) error {
		c.beginPass()
		return nil
	})
	loop.Every(o.period, c.beginPass)
	return nil
}

func (c *controller) beginPass() {
	unready := slices.DeleteFunc(c.ownedNodes(), cloud.Ready)
	bulk := c.instances.CanList() && len(unready) > fewSuspects
	suspects := c.easing.due(unready, bulk, time.Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pass = pass{began: time.Now(), bulk: bulk}
	for name := range suspects {
		c.worker.AddBackground(name)
	}
	if c.unchecked.Len() == 0 {
		c.unchecked, c.timedSince = suspects, c.pass.began
		if suspects.Len() == 0 {
			passSeconds.Observe(time.Since(c.timedSince).Seconds())
		}
	}
}

func (c *controller) currentPass() pass {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pass
}

func (c *controller) checked(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unchecked.Has(name) && c.unchecked.Delete(name).Len() == 0 {
		passSeconds.Observe(time.Since(c.timedSince).Seconds())
	}
}

func (c *controller) ownedNodes() []*v1.Node {
	nodes, _ := c.nodes.List(labels.Everything()) // A lister's List cannot fail.
	return slices.DeleteFunc(nodes, func(node *v1.Node) bool { return !c.cloud.Owns(node) })
}
