// Package volume does for a provider's disks what the CSI provisioner, attacher and
// resizer sidecars do for a driver's, with the same objects, finalizers and annotations.
package volume

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// Controller declares the volume loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var workers int32
	return manager.Controller{
		Name:        "cloud-volume-controller",
		Aliases:     []string{"cloud-volume", "volume"},
		Summary:     "Provisions, attaches, expands, detaches and deletes the provider's disks.",
		EventSource: "cloud-volume-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
			storagev1.SchemeGroupVersion.WithResource("storageclasses"),
			storagev1.SchemeGroupVersion.WithResource("volumeattachments"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "nodes", "get"),
			access.Rule("", "persistentvolumeclaims", "get patch"),
			access.Rule("", "persistentvolumeclaims/status", "patch"),
			access.Rule("", "persistentvolumes", "get create patch delete"),
			access.Rule(storagev1.GroupName, "volumeattachments volumeattachments/status", "patch"),
		},
		Flags: func(fs *pflag.FlagSet) {
			fs.Int32Var(&workers, "concurrent-volume-syncs", 0, "Claims, volumes, attachments and expansions handled at once, of each. 0 means 32.")
		},
		Validate: func() error { return cloud.WorkerCount("--concurrent-volume-syncs", workers) },
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, int(cmp.Or(workers, 32))) },
	}
}

type controller struct {
	loop  *manager.Loop
	cloud *cloud.Cloud
	disks *cloud.Volumes
	// instances is nil if the provider has none.
	instances *cloud.Instances
	// provisioning stays on a claim from before its disk is made until a volume records it.
	provisioning string
	// attacher stays on an attachment until the disk is detached, and on a volume
	// while it has attachments.
	attacher string

	nodes               corelisters.NodeLister
	claims              corelisters.PersistentVolumeClaimLister
	volumes             corelisters.PersistentVolumeLister
	classes             storagelisters.StorageClassLister
	attachments         storagelisters.VolumeAttachmentLister
	volumesByDisk       cacheindex.Index[*v1.PersistentVolume]
	attachmentsByVolume cacheindex.Index[*storagev1.VolumeAttachment]
	attachmentsByNode   cacheindex.Index[*storagev1.VolumeAttachment]

	claimWorker      *manager.Worker[cache.ObjectName]
	volumeWorker     *manager.Worker[string]
	attachmentWorker *manager.Worker[string]
	expansionWorker  *manager.Worker[cache.ObjectName]

	// loose holds the UIDs of attachments whose disk the sweep found detached.
	loose sync.Map
	// abandoned holds, by the claim's UID, the disk that is being deleted for want of a volume.
	abandoned sync.Map
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, workers int) error {
	disks, ok := cl.Volumes()
	if !ok {
		return manager.Skip("the provider has no volumes")
	}
	core, storage := loop.Informers.Core().V1(), loop.Informers.Storage().V1()
	c := &controller{
		loop: loop, cloud: cl, disks: disks,
		provisioning: strings.ToLower(disks.Driver) + "/provisioning",
		attacher:     "external-attacher/" + regexp.MustCompile("[^a-zA-Z0-9-]").ReplaceAllString(disks.Driver, "-"),
		nodes:        core.Nodes().Lister(),
		claims:       core.PersistentVolumeClaims().Lister(),
		volumes:      core.PersistentVolumes().Lister(),
		classes:      storage.StorageClasses().Lister(),
		attachments:  storage.VolumeAttachments().Lister(),
	}
	if instances, ok := cl.Instances(); ok {
		c.instances = instances
	}
	if err := errors.Join(
		c.volumesByDisk.Add(core.PersistentVolumes().Informer(), "cloud-volume/disk", diskKey),
		c.attachmentsByVolume.Add(storage.VolumeAttachments().Informer(), "cloud-volume/volume", volumeKey),
		c.attachmentsByNode.Add(storage.VolumeAttachments().Informer(), "cloud-volume/node", nodeKey),
	); err != nil {
		return err
	}

	c.claimWorker = manager.NewWorker(loop, workerSpec(cl, "cloud-volume-claims", workers, c.syncClaim))
	c.volumeWorker = manager.NewWorker(loop, workerSpec(cl, "cloud-volume-volumes", workers, c.syncVolume))
	c.attachmentWorker = manager.NewWorker(loop, workerSpec(cl, "cloud-volume-attachments", workers, c.syncAttachment))
	c.expansionWorker = manager.NewWorker(loop, workerSpec(cl, "cloud-volume-expansions", workers, c.syncExpansion))
	manager.Watch(loop, core.PersistentVolumeClaims().Informer(), c.claimChanged)
	manager.Watch(loop, core.PersistentVolumeClaims().Informer(), c.claimResized)
	manager.Watch(loop, storage.StorageClasses().Informer(), func(_, _ *storagev1.StorageClass) { c.retryClaims() })
	manager.Watch(loop, core.PersistentVolumes().Informer(), c.volumeChanged)
	manager.Watch(loop, storage.VolumeAttachments().Informer(), c.attachmentChanged)
	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	if cl.HasInventory() {
		sweeps := manager.NewWorker(loop, workerSpec(cl, "cloud-volume-sweep", 1, c.sweep))
		loop.Every(cl.SweepPeriod, func() { sweeps.AddBackground(struct{}{}) })
	}
	return nil
}

func workerSpec[K comparable](cl *cloud.Cloud, name string, workers int, sync func(context.Context, K) error) manager.WorkerSpec[K] {
	return manager.WorkerSpec[K]{
		Name: name, Concurrency: workers, Timeout: cl.SyncTimeout(), Sync: sync,
		MinBackoff: min(time.Second, cl.SweepPeriod), MaxBackoff: min(time.Minute, cl.SweepPeriod),
	}
}
