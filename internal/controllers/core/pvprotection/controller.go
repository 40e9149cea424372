// Package pvprotection keeps a deleted PersistentVolume until it is no longer
// bound to a claim.
package pvprotection

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

const finalizer = "kubernetes.io/pv-protection"

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    "persistentvolume-protection-controller",
		Aliases: []string{"pv-protection"},
		Summary: "Keeps a deleted PersistentVolume until it is no longer bound to a claim.",
		Account: "pv-protection-controller",
		Watches: []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("persistentvolumes")},
		Rules:   []rbacv1.PolicyRule{access.Rule("", "persistentvolumes", "update")},
		Setup:   setup,
	}
}

type protector struct {
	loop    *manager.Loop
	volumes corelisters.PersistentVolumeLister
}

func setup(_ context.Context, loop *manager.Loop) error {
	volumes := loop.Informers.Core().V1().PersistentVolumes()
	p := &protector{loop: loop, volumes: volumes.Lister()}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "pvprotection", Concurrency: 2, Sync: p.sync})
	manager.Watch(loop, volumes.Informer(), func(_, after *v1.PersistentVolume) {
		if after != nil {
			worker.Add(after.Name)
		}
	})
	return nil
}

func (p *protector) sync(ctx context.Context, name string) error {
	volume, err := p.volumes.Get(name)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	finalizers := wantedFinalizers(volume)
	if slices.Equal(finalizers, volume.Finalizers) {
		return nil
	}
	volume = volume.DeepCopy()
	volume.Finalizers = finalizers
	// The resource version makes this fail if the volume has been bound since.
	written, err := p.loop.Client.CoreV1().PersistentVolumes().Update(ctx, volume, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("updating the finalizers of PersistentVolume %s: %w", name, err)
	}
	p.loop.Wrote(ctx, written)
	if volume.DeletionTimestamp != nil {
		klog.FromContext(ctx).Info("Let a deleted volume go", "phase", volume.Status.Phase)
	}
	return nil
}

func wantedFinalizers(volume *v1.PersistentVolume) []string {
	finalizers := slices.Clone(volume.Finalizers)
	switch deleted := volume.DeletionTimestamp != nil; {
	case !deleted && !slices.Contains(finalizers, finalizer):
		return append(finalizers, finalizer)
	case deleted && volume.Status.Phase != v1.VolumeBound:
		return slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer })
	}
	return finalizers
}
