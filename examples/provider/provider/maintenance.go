package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/pkg/ccm"
)

const maintenanceTaint = "nimbus.example.com/maintenance"

// maintenanceController declares a loop of our own. Its account, its role, its flag's help and
// its health checks all come from this.
func maintenanceController(p *provider) ccm.Controller {
	var period time.Duration
	return ccm.Controller{
		Name:        "nimbus-maintenance-controller",
		Aliases:     []string{"nimbus-maintenance"},
		Summary:     "Keeps new pods off Nodes whose server is due for maintenance.",
		EventSource: "nimbus-maintenance-controller",
		Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:       []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"patch"}}},
		Flags: func(fs *pflag.FlagSet) {
			fs.DurationVar(&period, "nimbus-maintenance-period", time.Minute, "How often each server is checked for maintenance.")
		},
		Validate: func() error {
			if period <= 0 {
				return fmt.Errorf("--nimbus-maintenance-period is %s: give a positive duration, such as 1m", period)
			}
			return nil
		},
		Setup: func(_ context.Context, loop *ccm.Loop) error {
			nodes := loop.Informers.Core().V1().Nodes()
			m := &maintenance{provider: p, loop: loop, nodes: nodes.Lister()}
			worker := ccm.NewWorker(loop, ccm.WorkerSpec[string]{Name: "nimbus-maintenance", Concurrency: 4, Sync: m.sync})
			// Heartbeats change a Node all the time, and must not each cost a call.
			ccm.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
				if after != nil && (before == nil || serverID(before) != serverID(after) || tainted(before) != tainted(after)) {
					worker.Add(after.Name)
				}
			})
			loop.Every(period, func() {
				for _, name := range nodes.Informer().GetStore().ListKeys() {
					worker.AddBackground(name)
				}
			})
			return nil
		},
	}
}

type maintenance struct {
	provider *provider
	loop     *ccm.Loop
	nodes    corelisters.NodeLister
}

func isMaintenanceTaint(taint v1.Taint) bool { return taint.Key == maintenanceTaint }

func tainted(node *v1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isMaintenanceTaint) }

// sync only returns its errors. The worker logs them, and tries again.
func (m *maintenance) sync(ctx context.Context, name string) error {
	node, err := m.nodes.Get(name)
	if apierrors.IsNotFound(err) || err == nil && serverID(node) == "" {
		return nil
	} else if err != nil {
		return err
	}
	server, err := m.provider.findServer(ctx, node)
	if server == nil || server.Maintenance == tainted(node) {
		return ccm.Warn(node, "MaintenanceCheckFailed", err)
	}
	// Every loop shares the cached Node, so it is never changed in place.
	taints, reason, message := slices.DeleteFunc(slices.Clone(node.Spec.Taints), isMaintenanceTaint), "MaintenanceOver", "Pods may be scheduled again."
	if server.Maintenance {
		taints = append(taints, v1.Taint{Key: maintenanceTaint, Effect: v1.TaintEffectNoSchedule})
		reason, message = "MaintenanceDue", "The server's host is soon to be restarted."
	}
	// The patch replaces the whole list. With the version, it cannot drop a taint that the cache has yet to see.
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion},
		"spec":     map[string]any{"taints": taints},
	})
	if err != nil {
		return err
	}
	if node, err = m.loop.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	m.loop.Wrote(ctx, node)
	m.loop.Events.Event(node, v1.EventTypeNormal, reason, message)
	return nil
}
