// Package attachdetach keeps a VolumeAttachment for each CSI volume that a node's
// pods need, and tells the kubelet which are attached.
//
// It has two workers, and keeps no record of attachments but the API's. The one
// keyed by volume creates attachments, so that one sync decides which node gets a
// single-node volume. The one keyed by node writes status.volumesAttached and
// deletes attachments, so that those two steps keep their order. iSCSI and Fibre
// Channel volumes have only the status entry, which the first adds and the second drops.
package attachdetach

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
)

// recheck is how soon a wait is looked at again if no change comes first.
const recheck = time.Minute

type options struct {
	period                   time.Duration
	noPeriodicSync, noForced bool
}

// Controller declares the loop.
func Controller() manager.Controller { return declare(clock.RealClock{}) }

func declare(clock clock.Clock) manager.Controller {
	o := options{period: time.Minute, noForced: true}
	return manager.Controller{
		Name:        "persistentvolume-attach-detach-controller",
		Aliases:     []string{"attachdetach"},
		Summary:     "Asks CSI drivers to attach the volumes that each node's pods need, and to detach them once they are unmounted.",
		Account:     "attachdetach-controller",
		EventSource: "attachdetach-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			storagev1.SchemeGroupVersion.WithResource("volumeattachments"),
			storagev1.SchemeGroupVersion.WithResource("csidrivers"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "nodes", "get"),
			access.Rule("", "nodes/status", "patch"),
			access.Rule("", "pods", "list"),
			access.Rule(storagev1.GroupName, "volumeattachments", "get create delete"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, o, clock) },
	}
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.period, "attach-detach-reconcile-sync-period", o.period,
		"How often every node and volume is checked again. Changes are acted on at once, whatever this is.")
	flags.BoolVar(&o.noPeriodicSync, "disable-attach-detach-reconcile-sync", o.noPeriodicSync,
		"Act on changes only, without the periodic check.")
	flags.BoolVar(&o.noForced, "disable-force-detach-on-timeout", o.noForced,
		"Never detach a mounted volume just because time has passed. If false, a volume that no pod needs is detached "+
			"from a node that is not Ready after 6 minutes, which can corrupt it if the node is still running.")
}

func (o *options) validate() error {
	if o.period < time.Second {
		return fmt.Errorf("--attach-detach-reconcile-sync-period is %s: give 1s or more", o.period)
	}
	return nil
}

type controller struct {
	*cluster
	loop      *manager.Loop
	reminders *reminder.Recorder
	// timers is nil unless detaching on a timeout is allowed.
	timers *unmountTimers
	// unconfirmed maps a volumeID to the node of a write that failed, and so may
	// or may not have given it the volume.
	unconfirmed sync.Map

	volumeWorker *manager.Worker[volumeID]
	nodeWorker   *manager.Worker[string]
}

func setup(loop *manager.Loop, o options, clock clock.Clock) error {
	cluster, err := newCluster(loop.Informers)
	if err != nil {
		return err
	}
	c := &controller{cluster: cluster, loop: loop, reminders: reminder.New(loop.Events, clock)}
	if !o.noForced {
		c.timers = &unmountTimers{clock: clock}
	}
	c.volumeWorker = manager.NewWorker(loop, manager.WorkerSpec[volumeID]{Name: "attachdetach_volumes", Concurrency: 8, Sync: c.syncVolume})
	c.nodeWorker = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "attachdetach_nodes", Concurrency: 8, Sync: c.syncNode})
	c.watch()
	if !o.noPeriodicSync {
		loop.Every(o.period, func() {
			c.addAllVolumes()
			for _, node := range slices.Concat(loop.Informers.Core().V1().Nodes().Informer().GetStore().ListKeys(), c.attachmentsByNode.Keys()) {
				c.nodeWorker.AddBackground(node)
			}
		})
	}
	return nil
}
