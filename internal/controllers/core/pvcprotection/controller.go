// Package pvcprotection keeps a deleted PersistentVolumeClaim until no pod uses it.
package pvcprotection

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podclaims"
)

// gatherDelay lets a burst of deletions in a namespace share one list of its pods.
const gatherDelay = 200 * time.Millisecond

// Controller declares the loop.
func Controller() manager.Controller { return declare(podPageSize) }

func declare(pageSize int64) manager.Controller {
	return manager.Controller{
		Name:    "persistentvolumeclaim-protection-controller",
		Aliases: []string{"pvc-protection"},
		Summary: "Keeps a deleted PersistentVolumeClaim until no pod uses it.",
		Account: "pvc-protection-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("pods"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "persistentvolumeclaims", "update"),
			access.Rule("", "pods", "list"),
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setup(loop, pageSize) },
	}
}

type protector struct {
	loop            *manager.Loop
	pageSize        int64
	claims          corelisters.PersistentVolumeClaimLister
	heldByNamespace cacheindex.Index[*v1.PersistentVolumeClaim]
	podsByClaim     podclaims.Index
}

func setup(loop *manager.Loop, pageSize int64) error {
	claims, pods := loop.Informers.Core().V1().PersistentVolumeClaims(), loop.Informers.Core().V1().Pods()
	p := &protector{loop: loop, pageSize: pageSize, claims: claims.Lister()}
	protect := manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "pvcprotection", Concurrency: 2, Sync: p.protect})
	free := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "pvcprotection_namespaces", Concurrency: 4, Sync: p.freeUnused})

	manager.Watch(loop, claims.Informer(), func(before, after *v1.PersistentVolumeClaim) {
		switch {
		case after == nil:
		case unprotected(after):
			protect.Add(cache.MetaObjectToName(after))
		case held(after) && before == nil:
			free.Add(after.Namespace)
		case held(after):
			free.AddAfter(after.Namespace, gatherDelay)
		}
	})
	manager.Watch(loop, pods.Informer(), func(before, after *v1.Pod) {
		if before == nil || after != nil && shutDown(before) == shutDown(after) {
			return
		}
		for _, reference := range podclaims.Of(before) {
			if claim, err := p.claims.PersistentVolumeClaims(before.Namespace).Get(reference.Claim.Name); err == nil && held(claim) {
				free.AddAfter(before.Namespace, gatherDelay)
			}
		}
	})
	return errors.Join(
		p.podsByClaim.Add(pods.Informer()),
		p.heldByNamespace.Add(claims.Informer(), "pvcprotection/held", func(claim *v1.PersistentVolumeClaim) []string {
			if !held(claim) {
				return nil
			}
			return []string{claim.Namespace}
		}),
	)
}
