// Package volumebinder binds PersistentVolumeClaims to PersistentVolumes, hands
// claims that nothing matches to external provisioners, and releases volumes
// whose claims are gone. It never creates, wipes or deletes storage itself.
//
// A binding is two writes. The volume's claimRef comes first, under the volume's
// resource version, which makes it the one place where rival claims are decided.
package volumebinder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/internal/podclaims"
	"github.com/tropopause/tropopause/internal/reminder"
)

// Controller declares the loop.
func Controller() manager.Controller {
	period := 15 * time.Second
	return manager.Controller{
		Name:        "persistentvolume-binder-controller",
		Aliases:     []string{"persistentvolume-binder"},
		Summary:     "Binds claims to volumes, hands unmatched claims to external provisioners, and releases volumes whose claims are gone.",
		Account:     "persistent-volume-binder",
		EventSource: "persistentvolume-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("pods"),
			storagev1.SchemeGroupVersion.WithResource("storageclasses"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "persistentvolumes persistentvolumeclaims", "get update"),
			access.Rule("", "persistentvolumes/status persistentvolumeclaims/status", "update"),
		},
		Flags: func(flags *pflag.FlagSet) {
			flags.DurationVar(&period, "pvclaimbinder-sync-period", period,
				"How often every volume and claim is checked again. Changes are acted on at once, whatever this is.")
		},
		Validate: func() error {
			if period <= 0 {
				return fmt.Errorf("--pvclaimbinder-sync-period is %s: give a positive duration, such as 15s", period)
			}
			return nil
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setup(loop, period) },
	}
}

type binder struct {
	loop      *manager.Loop
	reminders *reminder.Recorder
	metrics   *collector

	volumes corelisters.PersistentVolumeLister
	claims  corelisters.PersistentVolumeClaimLister
	classes storagelisters.StorageClassLister

	freeVolumesByClass, volumesByClaim   cacheindex.Index[*v1.PersistentVolume]
	seekingClaimsByClass, claimsByVolume cacheindex.Index[*v1.PersistentVolumeClaim]
	podsByClaim                          podclaims.Index

	volumeWorker *manager.Worker[string]
	claimWorker  *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop, period time.Duration) error {
	core, classes := loop.Informers.Core().V1(), loop.Informers.Storage().V1().StorageClasses()
	volumes, claims, pods := core.PersistentVolumes(), core.PersistentVolumeClaims(), core.Pods()
	b := &binder{
		loop:      loop,
		reminders: reminder.New(loop.Events, clock.RealClock{}),
		metrics:   newCollector(volumes.Informer().GetStore(), claims.Informer().GetStore()),
		volumes:   volumes.Lister(),
		claims:    claims.Lister(),
		classes:   classes.Lister(),
	}
	b.volumeWorker = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "volumes", Concurrency: 4, Sync: b.syncVolume})
	b.claimWorker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "claims", Concurrency: 4, Sync: b.syncClaim})
	manager.Watch(loop, volumes.Informer(), b.volumeChanged)
	manager.Watch(loop, claims.Informer(), b.claimChanged)
	manager.Watch(loop, classes.Informer(), b.classChanged)
	manager.Watch(loop, pods.Informer(), b.podChanged)
	loop.OnStart(metric.Publisher(b.metrics))
	loop.Every(period, func() {
		for _, name := range volumes.Informer().GetStore().ListKeys() {
			b.volumeWorker.AddBackground(name)
		}
		for _, claim := range claims.Informer().GetStore().List() {
			b.claimWorker.AddBackground(cache.MetaObjectToName(claim.(*v1.PersistentVolumeClaim)))
		}
	})
	return errors.Join(b.indexVolumes(volumes.Informer()), b.indexClaims(claims.Informer()), b.podsByClaim.Add(pods.Informer()))
}

func (b *binder) indexVolumes(informer cache.SharedIndexInformer) error {
	return errors.Join(
		b.freeVolumesByClass.Add(informer, "volumebinder/free", func(volume *v1.PersistentVolume) []string {
			if !free(volume) {
				return nil
			}
			return []string{volumehelpers.GetPersistentVolumeClass(volume)}
		}),
		b.volumesByClaim.Add(informer, "volumebinder/claim", func(volume *v1.PersistentVolume) []string {
			if volume.Spec.ClaimRef == nil {
				return nil
			}
			return []string{claimName(volume).String()}
		}),
	)
}

func (b *binder) indexClaims(informer cache.SharedIndexInformer) error {
	return errors.Join(
		b.seekingClaimsByClass.Add(informer, "volumebinder/seeking", func(claim *v1.PersistentVolumeClaim) []string {
			if claim.Spec.VolumeName != "" {
				return nil
			}
			return []string{volumehelpers.GetPersistentVolumeClaimClass(claim)}
		}),
		b.claimsByVolume.Add(informer, "volumebinder/volume", func(claim *v1.PersistentVolumeClaim) []string {
			if claim.Spec.VolumeName == "" {
				return nil
			}
			return []string{claim.Spec.VolumeName}
		}),
	)
}

func (b *binder) volumeChanged(before, after *v1.PersistentVolume) {
	for _, volume := range []*v1.PersistentVolume{before, after} {
		if volume == nil {
			continue
		}
		b.addClaims(b.claimsByVolume.Get(volume.Name))
		if volume.Spec.ClaimRef != nil {
			b.claimWorker.Add(claimName(volume))
		}
	}
	if after == nil {
		return
	}
	b.volumeWorker.Add(after.Name)
	if free(after) {
		b.addClaims(b.seekingClaimsByClass.Get(volumehelpers.GetPersistentVolumeClass(after)))
	}
}

func (b *binder) claimChanged(before, after *v1.PersistentVolumeClaim) {
	name := cache.MetaObjectToName(cmp.Or(after, before))
	b.claimWorker.Add(name)
	for _, volume := range b.volumesByClaim.Get(name.String()) {
		b.volumeWorker.Add(volume.Name)
	}
}

func (b *binder) classChanged(before, after *storagev1.StorageClass) {
	class := cmp.Or(after, before)
	b.addClaims(b.seekingClaimsByClass.Get(class.Name))
	if isDefault(class) {
		b.addClaims(b.seekingClaimsByClass.Get(""))
	}
}

// podChanged keeps current the event that says which pods a claim waits for.
func (b *binder) podChanged(before, after *v1.Pod) {
	if pod := cmp.Or(after, before); (before == nil || after == nil) && pod.Spec.NodeName == "" {
		for _, reference := range podclaims.Of(pod) {
			b.claimWorker.Add(reference.Claim)
		}
	}
}

func (b *binder) addClaims(claims []*v1.PersistentVolumeClaim) {
	for _, claim := range claims {
		b.claimWorker.Add(cache.MetaObjectToName(claim))
	}
}
