package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/live"
)

var (
	errLeaseLost    = errors.New("lost the lease")
	errStillRunning = errors.New("a loop did not stop in time, so the lease is left to expire")
)

// election campaigns for leases under one identity.
type election struct {
	settings componentconfig.LeaderElectionConfiguration
	leases   coordinationv1client.LeasesGetter
	identity string
}

func newElection(settings componentconfig.LeaderElectionConfiguration, config *rest.Config) (*election, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("naming this replica for leader election: %w", err)
	}
	// One hung request must leave time for another before the lease is lost.
	config.Timeout = max(settings.RenewDeadline.Duration/2, time.Second)
	leases, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &election{settings: settings, leases: leases, identity: host + "_" + string(uuid.NewUUID()) + extension.HolderSuffix}, nil
}

// hold runs work while this process has the lease. When ctx ends, it renews
// until work has returned and then releases. If the lease is lost, it cancels
// work and returns without waiting.
func (e *election) hold(ctx context.Context, name string, watchdog *leaderelection.HealthzAdaptor, work func(context.Context) error) error {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.settings.ResourceNamespace, Name: name},
		Client:     e.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.identity},
	}
	acquired, ended := make(chan struct{}), make(chan struct{})
	// ReleaseOnCancel is no use: after a failed renewal it would go on talking to
	// the server while the loops still ran.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          name,
		Lock:          lock,
		LeaseDuration: e.settings.LeaseDuration.Duration,
		RenewDeadline: e.settings.RenewDeadline.Duration,
		RetryPeriod:   e.settings.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(acquired) },
			OnStoppedLeading: func() { close(ended) },
		},
	})
	if err != nil {
		return fmt.Errorf("leader election: %w", err)
	}
	if watchdog != nil {
		watchdog.SetLeaderElection(elector)
	}
	campaign, endCampaign := context.WithCancel(context.WithoutCancel(ctx))
	defer endCampaign()
	go elector.Run(campaign)

	select {
	case <-ctx.Done():
	case <-acquired:
		workCtx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		done := make(chan error, 1)
		go func() { done <- work(workCtx) }()
		select {
		case <-ended:
			cancel(errLeaseLost)
			return fmt.Errorf("%w %s", errLeaseLost, lock.Describe())
		case err = <-done:
		}
	}
	endCampaign()
	<-ended
	if !errors.Is(err, errStillRunning) && !errors.Is(err, errLeaseLost) {
		e.release(context.WithoutCancel(ctx), lock)
	}
	return err
}

// release lets a standby take over at its next try. It reads the lease first,
// since a write that was cancelled may still have made this process the holder.
func (e *election) release(ctx context.Context, lock *resourcelock.LeaseLock) {
	logger := klog.FromContext(ctx).WithValues("lock", lock.Describe())
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := lock.Get(ctx)
		if err != nil || record.HolderIdentity != e.identity {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
		if err := lock.Update(ctx, *record); err != nil {
			return err
		}
		logger.Info("Released the lease")
		return nil
	})
	if err != nil && !live.Gone(err) {
		logger.Error(err, "Could not release the lease, so it is left to expire")
	}
}
