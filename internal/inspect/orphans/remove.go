package orphans

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/internal/unwanted"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var errUnlisted = errors.New("the cloud no longer shows it as an orphan")

// removeAll notes each outcome in its orphan, and returns how many are left.
func (s *search) removeAll(ctx context.Context, orphans []Orphan, timeout time.Duration) (left int, _ error) {
	live, err := s.liveClient(ctx)
	if err != nil {
		return len(orphans), err
	}
	// While the question was open, a disk may have been retained or a balancer handed off.
	owned, unknown, err := s.listOwned(ctx)
	if err != nil {
		return len(orphans), err
	}
	owned = unwanted.Cluster{}.Among(owned)
	var ended, settled atomic.Int32
	s.out.Doing("Deleting")
	workqueue.ParallelizeUntil(ctx, s.Cloud.Workers(0, 4), len(orphans), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err, listed := errUnlisted, orphans[i].owned
		if slices.ContainsFunc(owned, func(r cloudprovider.Owned) bool { return r.ID == listed.ID && r.OwnerUID == listed.OwnerUID }) {
			err = s.remove(ctx, live, orphans[i])
		}
		if orphans[i].Deleted = err == nil; err != nil {
			orphans[i].Error = err.Error()
		}
		if err == nil || errors.Is(err, unwanted.ErrWanted) || errors.Is(err, errUnlisted) && len(unknown) == 0 {
			settled.Add(1)
		}
		s.out.Doing(fmt.Sprintf("Deleting: %d of %d done", ended.Add(1), len(orphans)))
	})
	if left = len(orphans) - int(settled.Load()); left > 0 {
		return left, fmt.Errorf("%s could not be deleted: run the command again once the cause is mended", phrase.Count(left, "orphan"))
	}
	return 0, nil
}

// remove waits while the cloud is at work.
func (s *search) remove(ctx context.Context, live kubernetes.Interface, orphan Orphan) error {
	for {
		err := unwanted.Remove(ctx, s.Cloud, live, orphan.owned)
		retry, inProgress := errors.AsType[*api.RetryError](err)
		if !inProgress {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(max(retry.RetryAfter(), 100*time.Millisecond)):
		}
	}
}

// liveClient acts as the kubeconfig's user if that may make the last checks, since the loop's
// account may have been uninstalled. It is nil if there is no cluster.
func (s *search) liveClient(ctx context.Context) (client kubernetes.Interface, err error) {
	if s.cluster == nil {
		return nil, nil
	}
	config, err := s.manager.Config()
	if err == nil && !s.mayGetOwners(ctx) {
		config, err = s.manager.LoopConfig(ctx, unwanted.LoopName)
	}
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (s *search) mayGetOwners(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	return !slices.ContainsFunc(access.Expand("", access.Rule("", "services persistentvolumeclaims", "get")), func(p access.Permission) bool {
		answer, err := s.cluster.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, p.Review(), metav1.CreateOptions{})
		return err != nil || !answer.Status.Allowed
	})
}
