package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/version"
)

// stopTimeout leaves time to release the lease within a pod's default grace period.
const stopTimeout = 20 * time.Second

// runner is one manager process.
type runner struct {
	*selection
	options   *options
	clients   *clients
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
	kinds     *kinds.Pool
	subsets   *subsets
	watchdog  *leaderelection.HealthzAdaptor
	// takingOver is set while Manager.Lead runs.
	takingOver atomic.Pointer[turn]
	// setup serialises Setup calls, which the two leases could otherwise overlap.
	setup sync.Mutex
	// settingUp is set meanwhile: a loop looks like a standby's until its Setup returns.
	settingUp atomic.Bool
}

// run checks everything that it can before it logs or connects, so that bad input
// gives one line. It returns nil after a clean stop.
func run(ctx context.Context, o *options) error {
	// Identities outlast the stop signal: loops need them to finish.
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	r, err := newRunner(lifetime, o, nil)
	if err != nil {
		return err
	}
	if err := o.listen(); err != nil {
		return err
	}
	if listener := o.serving.Listener; listener != nil {
		defer listener.Close()
	}
	if prepare := o.manager.Prepare; prepare != nil {
		if err := prepare(ctx, r.client); err != nil {
			return err
		}
	}
	if beside := o.manager.Extensions.Beside; beside != nil {
		if err := beside(ctx, r.replica()); err != nil {
			return err
		}
	}
	stopServing, err := r.serve(ctx.Done())
	if err != nil {
		return err
	}
	defer stopServing()
	r.announce(klog.FromContext(ctx))

	settings := o.generic.LeaderElection
	if !settings.LeaderElect {
		return r.lead(ctx, nil)
	}
	r.clients.process.Need(leaderElectionCheck, access.Expand(settings.ResourceNamespace, r.leaseRules(o)...))
	election, err := newElection(settings, r.clients.process.Config("leader-election"))
	if err != nil {
		return err
	}
	return election.hold(ctx, settings.ResourceName, r.watchdog, func(ctx context.Context) error { return r.lead(ctx, election) })
}

func newRunner(ctx context.Context, o *options, config *rest.Config) (*runner, error) {
	selected, err := o.selectAndValidate()
	if err != nil {
		return nil, err
	}
	o.applyMetricsFlags()
	registerMetrics()

	r := &runner{selection: selected, options: o, watchdog: leaderelection.NewLeaderHealthzAdaptor(20 * time.Second)}
	if r.clients, err = newClients(ctx, o, config); err != nil {
		return nil, err
	}
	if r.client, err = kubernetes.NewForConfig(r.clients.process.Config("shared-informers")); err != nil {
		return nil, err
	}
	if r.kinds, err = kinds.NewPool(ctx, r.clients.process.Config("metadata-informers")); err != nil {
		return nil, err
	}
	r.subsets = newSubsets(r.client)
	resync := wait.Jitter(o.generic.MinResyncPeriod.Duration, 1)
	r.informers = informers.NewSharedInformerFactoryWithOptions(r.client, resync, informers.WithTransform(r.trim))
	return r, nil
}

func (r *runner) trim(object any) (any, error) {
	if accessor, err := meta.Accessor(object); err == nil && accessor.GetManagedFields() != nil {
		accessor.SetManagedFields(nil)
	}
	if trim := r.options.manager.Trim; trim != nil {
		trim(object)
	}
	return object, nil
}

func (r *runner) announce(logger klog.Logger) {
	logger.Info("Starting", "manager", r.options.manager.Name, "version", version.String())
	r.options.inert.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			logger.Info("Flag has no effect", "flag", "--"+flag.Name)
		}
	})
	for _, name := range slices.Sorted(maps.Keys(r.options.gates.inert)) {
		logger.Info("Feature gate has no effect", "gate", name)
	}
	for _, name := range r.uncovered {
		logger.Info("Controller is not covered by this manager", "controller", name)
	}
	if displaced := r.displaced(r.options); len(displaced) > 0 {
		logger.Info("Default controllers run nowhere while this manager has the stock lease", "controllers", displaced)
	}
	for _, s := range r.slots {
		if status := s.status(); status.State == loopstatus.Skipped {
			logger.Info("Controller skipped", "controller", status.Name, "reason", status.Reason)
		}
	}
}

// lead runs the loops, the migrated ones only while it has their lease too.
func (r *runner) lead(ctx context.Context, election *election) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := r.takeOver(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	if r.migrationLease == "" {
		return r.runLoops(ctx, ctx, false)
	}
	migrated := make(chan error, 1)
	go func() {
		err := election.hold(ctx, r.migrationLease, nil, func(leased context.Context) error { return r.runLoops(leased, ctx, true) })
		cancel(err)
		migrated <- err
	}()
	err := r.runLoops(ctx, ctx, false)
	cancel(err)
	if errors.Is(err, errLeaseLost) {
		// The cause says which lease it was.
		return err
	}
	return errors.Join(err, <-migrated)
}

// takeOver runs Manager.Lead. A stop does not wait for it, since no loop runs yet.
func (r *runner) takeOver(ctx context.Context) error {
	lead := r.options.manager.Lead
	if lead == nil {
		return nil
	}
	t := newTurn()
	r.takingOver.Store(t)
	defer r.takingOver.Store(nil)
	done := make(chan error, 1)
	go func() {
		done <- lead(context.WithValue(ctx, turnKey{}, t), Process{Client: r.client, Informers: r.informers, Config: r.clients.config})
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return nil
}

// runLoops runs the migrated loops or the others until ctx ends. Informers are
// shared between the two sets, so they have a context of their own.
func (r *runner) runLoops(ctx, informersCtx context.Context, migrated bool) error {
	active, err := r.setUp(ctx, informersCtx, migrated)
	// A Setup that the stop cut short has not failed.
	if err != nil && ctx.Err() == nil {
		return err
	}
	gauge := controllers.NewControllerManagerMetrics(r.options.manager.Name)
	group, ctx := errgroup.WithContext(ctx)
	var delay time.Duration
	for _, s := range active {
		start := time.After(delay)
		delay += r.options.generic.ControllerStartInterval.Duration
		group.Go(func() error {
			select {
			case <-start:
			case <-ctx.Done():
			}
			return s.run(ctx, gauge)
		})
	}

	<-ctx.Done()
	if cause := context.Cause(ctx); errors.Is(cause, errLeaseLost) {
		return cause
	}
	stopped := make(chan error, 1)
	go func() { stopped <- group.Wait() }()
	select {
	case err := <-stopped:
		return err
	case <-time.After(cmp.Or(r.options.manager.stopTimeout, stopTimeout)):
		return errStillRunning
	}
}

func (r *runner) setUp(ctx, informersCtx context.Context, migrated bool) ([]*slot, error) {
	r.setup.Lock()
	defer r.setup.Unlock()
	r.settingUp.Store(true)
	defer r.settingUp.Store(false)
	var active []*slot
	for _, s := range r.slots {
		if s.migrated != migrated || s.status().State == loopstatus.Skipped {
			continue
		}
		applies, err := s.setUp(ctx, r.clients, r.informers, r.kinds, r.subsets)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.controller.Name, err)
		}
		if applies {
			active = append(active, s)
		}
	}
	r.informers.StartWithContext(informersCtx)
	r.subsets.start(informersCtx)
	return active, nil
}
