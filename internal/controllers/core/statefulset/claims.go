package statefulset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
)

// cachedClaim returns nil for one that the cache lacks.
func (c *controller) cachedClaim(namespace, name string) *v1.PersistentVolumeClaim {
	claim, _ := c.allClaims.PersistentVolumeClaims(namespace).Get(name) // It fails only for that reason.
	return claim
}

// liveClaim returns nil for one that is gone. It is for the steps that can cost the data: the cache
// may lack an owner that another leader gave the claim, or that we did in a write whose reply was lost.
func (c *controller) liveClaim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error) {
	claim, err := live.Get(ctx, c.loop.Client.CoreV1().PersistentVolumeClaims(namespace).Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading the claim %s: %w", name, err)
	} else if claim != nil {
		c.loop.Wrote(ctx, claim)
	}
	return claim, nil
}

// provideClaims creates the missing claims of a pod, which need not exist yet.
func (c *controller) provideClaims(ctx context.Context, set *appsv1.StatefulSet, pod *v1.Pod) error {
	t := tenancy{set: set, pod: pod}
	for _, template := range claimTemplates(set) {
		if !usesClaim(pod, template) {
			continue
		}
		var err error
		claim := c.cachedClaim(set.Namespace, claimName(template, pod.Name))
		if claim != nil && pod.UID == "" {
			if claim, err = c.liveClaim(ctx, claim.Namespace, claim.Name); err != nil {
				return err
			}
		}
		if claim == nil {
			wanted := newClaim(set, template, pod.Name)
			wanted.OwnerReferences, _ = t.owners(wanted)
			if claim, err = c.createClaim(ctx, set, wanted); err != nil {
				return fmt.Errorf("claim %s: %w", wanted.Name, err)
			}
		}
		if err := t.checkUsable(claim); err != nil {
			return err
		}
	}
	return nil
}

// createClaim returns the stored claim, whoever made it.
func (c *controller) createClaim(ctx context.Context, set *appsv1.StatefulSet, claim *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, error) {
	client := c.loop.Client.CoreV1().PersistentVolumeClaims(set.Namespace)
	stored, err := client.Create(ctx, claim, metav1.CreateOptions{})
	if err == nil {
		c.loop.Events.Eventf(set, v1.EventTypeNormal, "SuccessfulCreate", "Created claim: %s", claim.Name)
	} else if apierrors.IsAlreadyExists(err) {
		stored, err = client.Get(ctx, claim.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	c.loop.Wrote(ctx, stored)
	return stored, nil
}

// checkUsable fails for a claim that is on its way out, and would take a new pod's data with it.
func (t tenancy) checkUsable(claim *v1.PersistentVolumeClaim) error {
	if claim.DeletionTimestamp != nil {
		return fmt.Errorf("pod %s needs the claim %s, which is being deleted: if that lasts, see its finalizers", t.pod.Name, claim.Name)
	}
	if former := t.formerOwner(claim); former != "" {
		return fmt.Errorf("pod %s needs the claim %s, which belongs to %s and awaits the garbage collector", t.pod.Name, claim.Name, former)
	}
	return nil
}

// restoreClaims makes the claims that pending pods have lost, without which they would never start.
func (c *controller) restoreClaims(ctx context.Context, s *survey) error {
	var first error
	for _, pod := range s.all {
		if s.wants(pod) && pod.Status.Phase == v1.PodPending && pod.DeletionTimestamp == nil {
			first = cmp.Or(first, c.provideClaims(ctx, s.set, pod))
		}
	}
	return manager.Warn(s.set, "FailedCreate", first)
}

// enforceRetention gives each claim the owner that the policy wants. Of the doomed pods, it returns
// those whose claims the server shows to be right: deleting another could lose a claim, or leak it.
func (c *controller) enforceRetention(ctx context.Context, s *survey, shrinking bool, doomed []*v1.Pod) (deletable []*v1.Pod, err error) {
	going, unsettled := sets.New(doomed...), sets.New[*v1.Pod]()
	// A new owner can cost the data, so it never rests on a cached set. One that was just
	// deleted with --cascade=orphan would take back what the garbage collector had freed.
	confirm := sync.OnceValue(func() error { return c.pods.Confirm(ctx, s.set) })
	templates := claimTemplates(s.set)
	for _, pod := range s.all {
		t := tenancy{set: s.set, pod: pod, surplus: !s.wants(pod), shrinking: shrinking}
		for _, template := range templates {
			if failure := c.settleClaim(ctx, t, claimName(template, pod.Name), going.Has(pod), confirm); failure != nil {
				unsettled.Insert(pod)
				err = cmp.Or(err, failure)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(doomed), unsettled.Has), errors.Join(err, c.freeIdleClaims(ctx, s, confirm))
}

func (c *controller) settleClaim(ctx context.Context, t tenancy, name string, podIsDoomed bool, confirm func() error) (err error) {
	claim := c.cachedClaim(t.set.Namespace, name)
	if podIsDoomed {
		if claim, err = c.liveClaim(ctx, t.set.Namespace, name); err != nil {
			return manager.Warn(t.set, "FailedDelete", fmt.Errorf("pod %s stays: %w", t.pod.Name, err))
		}
	}
	if claim == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	references, rival := t.owners(claim)
	if rival != nil {
		c.reminders.Record(t.set, claim.Name, reminder.Notice{Type: v1.EventTypeWarning, Reason: "ConflictingController", Message: fmt.Sprintf(
			"The claim %s is controlled by %s %s, so spec.persistentVolumeClaimRetentionPolicy does not apply to it: remove that owner, or use Retain",
			claim.Name, rival.Kind, rival.Name)})
	}
	return c.setOwners(ctx, t.set, claim, references, confirm)
}

// freeIdleClaims lets a change to whenDeleted: Retain save the claims of ordinals that have no pod.
func (c *controller) freeIdleClaims(ctx context.Context, s *survey, confirm func() error) error {
	if deletesWithSet(s.set) {
		return nil
	}
	occupied := sets.New[int64]()
	for _, pod := range s.all {
		occupied.Insert(ordinalOf(pod))
	}
	var first error
	for _, claim := range c.claimsBySet.Get(s.set.Namespace + "/" + string(s.set.UID)) {
		if ordinal, ours := isClaimOf(s.set, claim); ours && !occupied.Has(ordinal) && claim.DeletionTimestamp == nil {
			others := slices.DeleteFunc(slices.Clone(claim.OwnerReferences), func(r metav1.OwnerReference) bool { return r.UID == s.set.UID })
			first = cmp.Or(first, c.setOwners(ctx, s.set, claim, others, confirm))
		}
	}
	return first
}

func (c *controller) setOwners(ctx context.Context, set *appsv1.StatefulSet, claim *v1.PersistentVolumeClaim, references []metav1.OwnerReference, confirm func() error) error {
	if slices.EqualFunc(claim.OwnerReferences, references, func(a, b metav1.OwnerReference) bool { return reflect.DeepEqual(a, b) }) {
		return nil
	}
	if err := confirm(); err != nil {
		return err
	}
	changed := claim.DeepCopy()
	changed.OwnerReferences = references
	// The stock role allows no patch.
	written, err := c.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, changed, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return manager.Warn(set, "FailedUpdate", fmt.Errorf("setting the owner of the claim %s: %w", claim.Name, err))
	}
	c.loop.Wrote(ctx, written)
	if owner := metav1.GetControllerOfNoCopy(written); owner != nil {
		c.loop.Events.Eventf(set, v1.EventTypeNormal, "SuccessfulUpdate", "Claim %s will be deleted with %s %s", claim.Name, owner.Kind, owner.Name)
	} else {
		c.loop.Events.Eventf(set, v1.EventTypeNormal, "SuccessfulUpdate", "Claim %s will be retained", claim.Name)
	}
	return nil
}
