// Package vacprotection keeps a deleted VolumeAttributesClass until no volume or claim names it.
package vacprotection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/served"
)

// recheckDelay covers a user that comes and goes without the cache ever seeing it.
const recheckDelay = 10 * time.Second

func classResource() schema.GroupVersionResource {
	return storagev1.SchemeGroupVersion.WithResource("volumeattributesclasses")
}

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    "volumeattributesclass-protection-controller",
		Summary: "Keeps a deleted VolumeAttributesClass until no volume or claim names it.",
		Watches: []schema.GroupVersionResource{
			classResource(),
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule(storagev1.GroupName, "volumeattributesclasses", "update"),
			access.Rule("", "persistentvolumes persistentvolumeclaims", "list"),
		},
		Setup: setup,
	}
}

type protector struct {
	loop           *manager.Loop
	classes        storagelisters.VolumeAttributesClassLister
	volumesByClass cacheindex.Index[*v1.PersistentVolume]
	claimsByClass  cacheindex.Index[*v1.PersistentVolumeClaim]
	worker         *manager.Worker[string]
}

func setup(ctx context.Context, loop *manager.Loop) error {
	if err := served.Require(ctx, loop, classResource()); err != nil {
		return err
	}
	classes, core := loop.Informers.Storage().V1().VolumeAttributesClasses(), loop.Informers.Core().V1()
	volumes, claims := core.PersistentVolumes().Informer(), core.PersistentVolumeClaims().Informer()
	p := &protector{loop: loop, classes: classes.Lister()}
	p.worker = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "vacprotection", Sync: p.sync})
	manager.Watch(loop, classes.Informer(), func(_, after *storagev1.VolumeAttributesClass) {
		if after != nil {
			p.worker.Add(after.Name)
		}
	})
	manager.Watch(loop, volumes, func(before, after *v1.PersistentVolume) {
		p.queueDropped(classesOfVolume(before), classesOfVolume(after))
	})
	manager.Watch(loop, claims, func(before, after *v1.PersistentVolumeClaim) {
		p.queueDropped(classesOfClaim(before), classesOfClaim(after))
	})
	return errors.Join(
		p.volumesByClass.Add(volumes, "vacprotection/class", classesOfVolume),
		p.claimsByClass.Add(claims, "vacprotection/class", classesOfClaim),
	)
}

func (p *protector) queueDropped(before, after []string) {
	for _, name := range before {
		if !slices.Contains(after, name) {
			p.worker.Add(name)
		}
	}
}

func (p *protector) sync(ctx context.Context, name string) error {
	class, _ := p.classes.Get(name) // Nil if there is none.
	if class != nil && unprotected(class) {
		return p.setFinalizers(ctx, class, append(slices.Clone(class.Finalizers), finalizer))
	}
	if class == nil || !held(class) || len(p.volumesByClass.Get(name)) > 0 || len(p.claimsByClass.Get(name)) > 0 {
		return nil
	}
	if used, err := p.usedLive(ctx, name); err != nil {
		return fmt.Errorf("listing the users of VolumeAttributesClass %s: %w", name, err)
	} else if used {
		return manager.Wait(recheckDelay, "a volume or claim that is not yet cached names the class")
	}
	err := p.setFinalizers(ctx, class, slices.DeleteFunc(slices.Clone(class.Finalizers), func(f string) bool { return f == finalizer }))
	if err == nil {
		klog.FromContext(ctx).Info("Let a deleted VolumeAttributesClass go")
	}
	return err
}

// usedLive lists claims first, since a class passes from a claim to its volume.
func (p *protector) usedLive(ctx context.Context, name string) (bool, error) {
	core := p.loop.Client.CoreV1()
	used, err := live.Any(ctx, core.PersistentVolumeClaims(metav1.NamespaceAll).List, "", func(claim *v1.PersistentVolumeClaim) bool {
		return slices.Contains(classesOfClaim(claim), name)
	})
	if used || err != nil {
		return used, err
	}
	return live.Any(ctx, core.PersistentVolumes().List, "", func(volume *v1.PersistentVolume) bool {
		return slices.Contains(classesOfVolume(volume), name)
	})
}

func (p *protector) setFinalizers(ctx context.Context, class *storagev1.VolumeAttributesClass, finalizers []string) error {
	class = class.DeepCopy()
	class.Finalizers = finalizers
	written, err := p.loop.Client.StorageV1().VolumeAttributesClasses().Update(ctx, class, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("updating the finalizers of VolumeAttributesClass %s: %w", class.Name, err)
	}
	p.loop.Wrote(ctx, written)
	return nil
}
