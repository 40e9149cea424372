package pvcprotection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podclaims"
)

const (
	podPageSize = 500
	// recheckDelay covers a pod that comes and goes without the cache ever seeing it.
	recheckDelay = 10 * time.Second
)

func (p *protector) protect(ctx context.Context, name cache.ObjectName) error {
	claim, err := p.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name)
	if live.Gone(err) {
		return nil
	} else if err != nil || !unprotected(claim) {
		return err
	}
	return p.setFinalizers(ctx, claim, append(slices.Clone(claim.Finalizers), finalizer))
}

// freeUnused frees a namespace's deleted claims. They are picked before the pods
// are listed, so the list is newer than each claim's deletion.
func (p *protector) freeUnused(ctx context.Context, namespace string) error {
	unused := map[string]*v1.PersistentVolumeClaim{}
	for _, claim := range p.heldByNamespace.Get(namespace) {
		if !slices.ContainsFunc(p.podsByClaim.Get(cache.MetaObjectToName(claim)), func(pod *v1.Pod) bool { return uses(pod, claim) }) {
			unused[claim.Name] = claim
		}
	}
	candidates := len(unused)
	if candidates == 0 {
		return nil
	}
	if err := p.dropUsed(ctx, namespace, unused); err != nil {
		return err
	}
	var errs []error
	if len(unused) < candidates {
		errs = append(errs, manager.Wait(recheckDelay, "a pod that is not yet cached uses a deleted claim"))
	}
	for _, claim := range unused {
		err := p.setFinalizers(ctx, claim, slices.DeleteFunc(slices.Clone(claim.Finalizers), func(f string) bool { return f == finalizer }))
		if err == nil {
			klog.FromContext(ctx).Info("Let a deleted claim go", "claim", klog.KObj(claim))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// dropUsed removes from claims those that a live list of pods shows to be in use.
func (p *protector) dropUsed(ctx context.Context, namespace string, claims map[string]*v1.PersistentVolumeClaim) error {
	options := metav1.ListOptions{Limit: p.pageSize}
	for {
		page, err := p.loop.Client.CoreV1().Pods(namespace).List(ctx, options)
		if err != nil {
			return fmt.Errorf("listing the pods in %s: %w", namespace, err)
		}
		for i := range page.Items {
			pod := &page.Items[i]
			for _, reference := range podclaims.Of(pod) {
				if claim := claims[reference.Claim.Name]; claim != nil && uses(pod, claim) {
					delete(claims, claim.Name)
				}
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}

func (p *protector) setFinalizers(ctx context.Context, claim *v1.PersistentVolumeClaim, finalizers []string) error {
	claim = claim.DeepCopy()
	claim.Finalizers = finalizers
	written, err := p.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("updating the finalizers of PersistentVolumeClaim %s: %w", klog.KObj(claim), err)
	}
	p.loop.Wrote(ctx, written)
	return nil
}
