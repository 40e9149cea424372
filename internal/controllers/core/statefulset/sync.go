package statefulset

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	set, found := c.pods.Owner(name)
	if !found {
		return nil
	} else if c.namespaces.Terminating(name.Namespace) {
		return workload.AwaitNamespace()
	}
	pods, err := c.pods.Claim(ctx, set)
	if err != nil {
		return err
	}
	if set.DeletionTimestamp != nil {
		// The rest is the garbage collector's. Only the counts are kept true.
		last := versions{set.Status.CurrentRevision, set.Status.UpdateRevision, sets.New(set.Status.UpdateRevision)}
		return c.report(ctx, newSurvey(set, last, pods, time.Now()))
	}
	revisions, err := c.history.Record(ctx, set, &set.Spec.Template, set.Status.CollisionCount, func(count int32) error {
		status := set.Status
		status.CollisionCount = &count
		return c.writeStatus(ctx, set, status)
	})
	if err != nil {
		return err
	}
	v := versions{current: revisions.Hash, update: revisions.Hash, equivalent: revisions.Current}
	if current := set.Status.CurrentRevision; revisions.HasOld(current) && !v.equivalent.Has(current) {
		v.current = current
	}

	s := newSurvey(set, v, pods, time.Now())
	created, err := c.advance(ctx, s, revisions)
	if len(created) > 0 {
		s = newSurvey(set, v, append(pods, created...), s.now)
	}
	return errors.Join(err, c.report(ctx, s), c.prune(ctx, s, revisions))
}

// advance takes the set's next step, and returns the pods that it made.
func (c *controller) advance(ctx context.Context, s *survey, revisions workload.Revisions) ([]*v1.Pod, error) {
	var obstacle error
	p := s.decide(func(ordinal int64) bool {
		err := c.obstacle(s.set, ordinal)
		obstacle = cmp.Or(obstacle, err)
		return err != nil
	})

	due, retry := c.replacements.Due(s.set, p.finished, burst)
	if retry > 0 {
		c.worker.AddAfter(cache.MetaObjectToName(s.set), retry)
	}
	// A claim must have its right owner before its pod goes. That takes a read of each, so claims count towards the burst.
	doomed, limit := slices.Concat(due, p.delete), 1+(burst-1)/max(len(s.set.Spec.VolumeClaimTemplates), 1)
	doomed, retentionErr := c.enforceRetention(ctx, s, p.shrinking, doomed[:min(len(doomed), limit)])
	c.warnOfMissingVolumes(s)
	repairErr := errors.Join(c.restoreClaims(ctx, s), c.restoreIdentities(ctx, s))
	deleteErr := c.delete(ctx, s.set, doomed)
	created, createErr := c.create(ctx, s, revisions, p.create)
	return created, errors.Join(obstacle, retentionErr, repairErr, deleteErr, createErr)
}

func (c *controller) prune(ctx context.Context, s *survey, revisions workload.Revisions) error {
	limit := ptr.Deref(s.set.Spec.RevisionHistoryLimit, -1)
	// The server accepts a negative limit, which keeps them all.
	if limit < 0 {
		return nil
	}
	return c.history.Prune(ctx, revisions.Sparing(s.inUse()), int(limit), nil)
}

func (c *controller) report(ctx context.Context, s *survey) error {
	status, recheck := s.status()
	if recheck > 0 {
		c.worker.AddAfter(cache.MetaObjectToName(s.set), recheck)
	}
	return c.writeStatus(ctx, s.set, status)
}

func (c *controller) writeStatus(ctx context.Context, set *appsv1.StatefulSet, status appsv1.StatefulSetStatus) error {
	if equality.Semantic.DeepEqual(set.Status, status) {
		return nil
	}
	changed := set.DeepCopy()
	changed.Status = status
	_, err := workload.WriteStatus(ctx, c.loop, c.loop.Client.AppsV1().StatefulSets(set.Namespace), changed)
	return err
}
