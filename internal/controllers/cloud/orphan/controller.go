// Package orphan reports balancers and disks that were made for this cluster and
// that nothing wants any more. It deletes them only if asked to.
package orphan

import (
	"context"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/internal/unwanted"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var (
	orphansFound = metric.GaugeVec("tropopause_orphans",
		"Balancers and disks that were made for this cluster and that nothing wants.", "kind")

	registerMetrics = metric.Registrar(orphansFound)
)

type options struct {
	remove bool
	grace  time.Duration
}

// Controller declares the orphan loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:        unwanted.LoopName,
		Aliases:     []string{"cloud-orphan", "orphan"},
		Summary:     "Reports, and on request deletes, balancers and disks whose Service or claim is gone.",
		EventSource: "cloud-orphan-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("services"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
		},
		Rules: []rbacv1.PolicyRule{access.Rule("", "services persistentvolumeclaims", "get"), access.Rule("", "persistentvolumes", "list")},
		Flags: func(fs *pflag.FlagSet) {
			fs.BoolVar(&o.remove, "delete-orphans", false, "Delete orphans once their grace period is over. Otherwise they are only reported.")
			fs.DurationVar(&o.grace, "orphan-grace-period", time.Hour, "How long this process must have seen an orphan before it may delete it.")
		},
		Validate: func() error { return cloud.Positive("--orphan-grace-period", o.grace) },
		Setup:    func(ctx context.Context, loop *manager.Loop) error { return setUp(ctx, loop, c, o) },
	}
}

type controller struct {
	options
	loop     *manager.Loop
	cloud    *cloud.Cloud
	services corelisters.ServiceLister
	claims   corelisters.PersistentVolumeClaimLister
	volumes  corelisters.PersistentVolumeLister
	removals *manager.Worker[key]

	mu      sync.Mutex
	orphans map[key]orphan
	// gaps is how many the last list had.
	gaps int
}

type key struct {
	Kind cloudprovider.OwnedKind
	ID   string
}

func (k key) String() string { return string(k.Kind) + "/" + k.ID }

type orphan struct {
	cloudprovider.Owned
	since, announced time.Time
	// listed is whether the last survey showed it.
	listed bool
	// gaps is how many the last list that showed it had.
	gaps int
}

func setUp(ctx context.Context, loop *manager.Loop, cl *cloud.Cloud, o options) error {
	if !cl.OffersInventory() {
		return manager.Skip("the provider cannot list what it made")
	}
	if !cl.HasInventory() {
		return manager.Skip("orphans are not reported: the manager may not get the namespace kube-system; apply the output of 'cloud-controller-manager rbac' and restart")
	}
	// No stock role has this loop's rights, and a swap must not need them.
	if err := loop.Permitted(ctx); err != nil {
		return manager.Skip("orphans are not reported: " + err.Error() + " and restart")
	}
	registerMetrics()
	core := loop.Informers.Core().V1()
	c := &controller{
		orphans: map[key]orphan{},
		options: o, loop: loop, cloud: cl,
		services: core.Services().Lister(), claims: core.PersistentVolumeClaims().Lister(), volumes: core.PersistentVolumes().Lister(),
	}
	surveys := manager.NewWorker(loop, manager.WorkerSpec[struct{}]{
		Name: "orphan-survey", Timeout: cl.SyncTimeout(), MinBackoff: cl.SweepPeriod / 5, MaxBackoff: cl.SweepPeriod, Sync: c.survey,
	})
	c.removals = manager.NewWorker(loop, manager.WorkerSpec[key]{
		Name: "orphan-removal", Concurrency: cl.Workers(0, 4), Timeout: cl.SyncTimeout(),
		MinBackoff: cl.SweepPeriod / 5, MaxBackoff: cl.SweepPeriod, Sync: c.removeOrphan,
	})
	surveys.Add(struct{}{})
	loop.Every(cl.SweepPeriod, func() { surveys.AddBackground(struct{}{}) })
	return nil
}
