package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

// slot follows one selected controller from standby to stop.
type slot struct {
	controller *Controller
	// migrated puts the loop under the migration lease as well as the main one.
	migrated bool
	events   atomic.Int64
	// rehearsal is nil in a real run.
	rehearsal *rehearsal

	mu         sync.Mutex
	state      loopstatus.State
	skipReason string
	loop       *Loop
	identities []*access.Identity
}

func (s *slot) withLogger(ctx context.Context) context.Context {
	return klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", s.controller.Name))
}

// setUp builds the loop. It reports false if the controller does not apply.
func (s *slot) setUp(ctx context.Context, clients *clients, factory informers.SharedInformerFactory, pool *kinds.Pool, subsets *subsets) (bool, error) {
	ctx, c := s.withLogger(ctx), s.controller
	identity, err := clients.identityOf(ctx, c)
	if err != nil {
		return false, err
	}
	loop := &Loop{
		Config:     identity.Config(c.Name),
		Informers:  factory,
		Kinds:      pool,
		controller: c,
		process:    clients.process,
		account:    identity,
		rehearsal:  s.rehearsal,
		subsets:    subsets,
		caches:     map[schema.GroupResource]cache.SharedIndexInformer{},
	}
	if loop.Client, err = kubernetes.NewForConfig(loop.Config); err != nil {
		return false, err
	}
	if loop.Reader, err = kubernetes.NewForConfig(clients.process.Config(c.Name)); err != nil {
		return false, err
	}
	if loop.Events = (rehearsedEvents{s.rehearsal, c.Name}); s.rehearsal == nil {
		loop.Events = newRecorder(ctx, loop.Client, c.EventSource, &s.events)
	}

	err = errors.Join(c.Setup(ctx, loop), loop.setupErr)
	s.mu.Lock()
	defer s.mu.Unlock()
	if skip, ok := errors.AsType[skipError](err); ok {
		klog.FromContext(ctx).Info("Controller skipped", "reason", string(skip))
		s.state, s.skipReason = loopstatus.Skipped, string(skip)
		return false, nil
	} else if err != nil {
		return false, err
	}
	for _, resource := range c.Watches {
		informer, err := factory.ForResource(resource)
		if err != nil {
			return false, err
		}
		loop.caches[resource.GroupResource()] = informer.Informer()
		pool.Borrow(resource, informer.Informer())
	}

	if s.rehearsal == nil {
		clients.process.Need(c.Name, c.processNeeds())
		identity.Need(c.Name, c.accountNeeds())
	}
	s.state, s.loop = loopstatus.Loading, loop
	s.identities = slices.Compact([]*access.Identity{clients.process, identity})
	return true, nil
}

// run returns once ctx has ended and the loop has stopped.
func (s *slot) run(ctx context.Context, gauge *controllers.ControllerManagerMetrics) error {
	ctx = s.withLogger(ctx)
	defer s.setState(loopstatus.Stopped)
	if err := s.loop.load(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w", s.controller.Name, err)
	}
	if ctx.Err() == nil {
		s.setState(loopstatus.Running)
		klog.FromContext(ctx).Info("Controller started")
		label := append(slices.Clone(s.controller.Aliases), s.controller.Name)[0]
		gauge.ControllerStarted(label)
		defer gauge.ControllerStopped(label)
	}
	s.loop.work(ctx)
	return nil
}

func (s *slot) setState(state loopstatus.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
}

func (s *slot) status() loopstatus.Loop {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := loopstatus.Loop{Name: s.controller.Name, State: s.state, Reason: s.skipReason}
	if s.loop == nil {
		return status
	}
	for _, w := range s.loop.workers {
		status.Workers = append(status.Workers, w.status())
	}
	status.Events = s.events.Load()
	if s.state == loopstatus.Loading {
		status.Reason = "loading caches"
		for _, resource := range s.controller.Watches {
			if !s.loop.caches[resource.GroupResource()].HasSynced() {
				status.Reason = "loading " + resource.GroupResource().String()
			}
		}
	}
	return status
}

// live fails only for a sync that ignores its deadline and for a stalled cache, which
// a restart mends. The key is left out because the check is served to anyone.
func (s *slot) live() error {
	var hung []string
	for _, w := range s.status().Workers {
		if w.CacheStalled {
			hung = append(hung, fmt.Sprintf("queue %s makes no progress: its cache has stopped following the API server", w.Name))
		}
		for _, key := range w.Hung {
			hung = append(hung, fmt.Sprintf("a worker of queue %s has been %s", w.Name, w.InFlight[key]))
		}
	}
	if len(hung) == 0 {
		return nil
	}
	return errors.New(strings.Join(hung, "\n"))
}

func (s *slot) ready() error {
	s.mu.Lock()
	identities := s.identities
	s.mu.Unlock()
	var problems []error
	for _, identity := range identities {
		problems = append(problems, identity.Check(s.controller.Name))
	}
	if status := s.status(); status.State == loopstatus.Loading {
		problems = append(problems, errors.New(status.Reason))
	}
	return errors.Join(problems...)
}
