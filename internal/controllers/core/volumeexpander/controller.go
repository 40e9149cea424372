// Package volumeexpander passes a claim that asks for more room to whoever can grow its
// volume: a CSI driver's resizer or, for a FlexVolume, the kubelet.
package volumeexpander

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/volumegrowth"
)

const (
	externalReason = "ExternalExpanding"
	successReason  = "VolumeResizeSuccessful"
	failureReason  = "VolumeResizeFailed"
)

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:        "persistentvolume-expander-controller",
		Aliases:     []string{"persistentvolume-expander"},
		Summary:     "Passes a claim that asks for more room to the CSI resizer or kubelet that can grow its volume.",
		Account:     "expand-controller",
		EventSource: "volume_expand",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("persistentvolumes"),
		},
		Rules: []rbacv1.PolicyRule{access.Rule("", "persistentvolumes persistentvolumeclaims/status", "patch")},
		Setup: setup,
	}
}

type expander struct {
	loop    *manager.Loop
	claims  corelisters.PersistentVolumeClaimLister
	volumes corelisters.PersistentVolumeLister
	notices *reminder.Recorder
}

func setup(_ context.Context, loop *manager.Loop) error {
	claims, volumes := loop.Informers.Core().V1().PersistentVolumeClaims(), loop.Informers.Core().V1().PersistentVolumes()
	e := &expander{loop: loop, claims: claims.Lister(), volumes: volumes.Lister(), notices: reminder.New(loop.Events, clock.RealClock{})}
	worker := manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "volume_expand", Concurrency: 4, Sync: e.sync})
	manager.Watch(loop, claims.Informer(), func(_, after *v1.PersistentVolumeClaim) {
		if after != nil && after.Status.Phase == v1.ClaimBound {
			worker.Add(cache.MetaObjectToName(after))
		}
	})
	manager.Watch(loop, volumes.Informer(), func(_, after *v1.PersistentVolume) {
		if after != nil && after.Spec.ClaimRef != nil {
			worker.Add(cache.NewObjectName(after.Spec.ClaimRef.Namespace, after.Spec.ClaimRef.Name))
		}
	})
	return nil
}

func (e *expander) sync(ctx context.Context, name cache.ObjectName) error {
	claim, _ := e.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name) // Nil if there is none.
	if claim == nil {
		return nil
	}
	volume, _ := e.volumes.Get(claim.Spec.VolumeName)
	p := volumegrowth.Decide(claim, volume, metav1.Now())
	switch err := e.apply(ctx, p, claim, volume); {
	case live.Gone(err):
	case err != nil && p.External:
		return manager.Warn(claim, externalReason, err)
	case err != nil:
		return manager.Warn(claim, failureReason, err)
	case p.External:
		e.notices.Record(claim, externalReason, reminder.Notice{
			Type: v1.EventTypeNormal, Reason: externalReason,
			Message: fmt.Sprintf("Waiting for the driver of volume %s to grow it to %s", volume.Name, claim.Spec.Resources.Requests.Storage()),
		})
	case p.Finished:
		e.loop.Events.Eventf(claim, v1.EventTypeNormal, successReason, "Volume %s has %s", volume.Name, p.Claim.Status.Capacity.Storage())
	}
	return nil
}

func (e *expander) apply(ctx context.Context, p volumegrowth.Plan, claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) error {
	core := e.loop.Client.CoreV1()
	if p.Volume != nil {
		written, err := patch.Locked(ctx, core.PersistentVolumes(), volume, p.Volume)
		if err != nil {
			return fmt.Errorf("recording the size of PersistentVolume %s: %w", volume.Name, err)
		}
		e.loop.Wrote(ctx, written)
	}
	if p.Claim != nil {
		// The stock role allows only the status, through which annotations can be set too.
		written, err := patch.Locked(ctx, core.PersistentVolumeClaims(claim.Namespace), claim, p.Claim, "status")
		if err != nil {
			return fmt.Errorf("passing on the growth of PersistentVolumeClaim %s: %w", cache.MetaObjectToName(claim), err)
		}
		e.loop.Wrote(ctx, written)
	}
	return nil
}
