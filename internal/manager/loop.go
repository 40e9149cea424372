package manager

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

// Loop is what a controller's Setup builds on. Nothing that it adds runs until
// the caches in Controller.Watches have loaded.
type Loop struct {
	// Client and Config act as the loop's service account.
	Client kubernetes.Interface
	Config *rest.Config
	// Informers is shared by all loops. Its objects lack managedFields and must
	// not be changed.
	Informers informers.SharedInformerFactory
	// Reader acts as the process, as the informers do. It is for listing a watched
	// resource live, where the loop's stock role does not allow that.
	Reader kubernetes.Interface
	// Kinds watches kinds that come and go, as the process, for a controller that sets
	// WatchesEverything.
	Kinds *kinds.Pool
	// Events records events in the background, if the controller has an EventSource.
	Events record.EventRecorder

	controller *Controller
	process    *access.Identity
	account    *access.Identity
	rehearsal  *rehearsal
	subsets    *subsets
	caches     map[schema.GroupResource]cache.SharedIndexInformer
	handlers   []cache.DoneChecker
	setupErr   error
	starters   []func(context.Context) error
	tickers    []ticker
	workers    []worker
}

type ticker struct {
	period time.Duration
	tick   func()
}

type worker interface {
	run(context.Context)
	status() loopstatus.Worker
}

// Watch calls changed for every change that the informer sees. Before is nil for
// an object that is new to the cache, and after is nil for one that is gone. An
// object that was replaced by a namesake is reported as gone, then as new.
// Changed must not block: it adds keys to workers.
func Watch[T metav1.Object](loop *Loop, informer cache.SharedIndexInformer, changed func(before, after T)) {
	var none T
	handled := loop.rehearsal.follow(informer)
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) {
			changed(none, object.(T))
			handled(object.(T))
		},
		UpdateFunc: func(oldObject, newObject any) {
			before, after := oldObject.(T), newObject.(T)
			if before.GetUID() != after.GetUID() {
				changed(before, none)
				before = none
			}
			changed(before, after)
			handled(after)
		},
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			if before, ok := object.(T); ok {
				changed(before, none)
				handled(before)
			}
		},
	})
	if err != nil {
		loop.setupErr = fmt.Errorf("watching %T: %w", none, err)
		return
	}
	loop.handlers = append(loop.handlers, registration.HasSyncedChecker())
}

// Permitted returns an error that names a permission, and the remedy, if the API server
// says that the loop lacks one. A loop that is only an extra calls it in Setup and then
// skips, so that a role written for another manager leaves the process ready.
func (l *Loop) Permitted(ctx context.Context) error {
	// The other loops wait meanwhile.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c := l.controller
	// The process is first, since asking as the account may create it.
	if err := l.process.Refused(ctx, c.Name, c.processNeeds()); err != nil || l.rehearsal != nil {
		return err
	}
	return l.account.Refused(ctx, c.Name, c.accountNeeds())
}

// OnStart runs start after the caches have loaded and before any worker. An
// error stops the process.
func (l *Loop) OnStart(start func(context.Context) error) {
	l.starters = append(l.starters, start)
}

// Every calls tick once a period, the first time one period after the start. Each
// period is up to a tenth shorter, so that loops and clusters drift apart.
// Tick must not block: it adds keys to workers.
func (l *Loop) Every(period time.Duration, tick func()) {
	if period <= 0 {
		l.setupErr = fmt.Errorf("the period %s is not positive", period)
		return
	}
	l.tickers = append(l.tickers, ticker{period, tick})
}

// Wrote takes the object that a successful write returned, during a sync. That
// key is not synced again until the cache holds the write, so a sync never acts
// on a state older than its own last. Kinds that the loop does not watch are ignored.
func (l *Loop) Wrote(ctx context.Context, object interface {
	runtime.Object
	metav1.Object
}) {
	t, inSync := ctx.Value(turnKey{}).(*turn)
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if !inSync || err != nil {
		return
	}
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	if informer := l.caches[resource.GroupResource()]; informer != nil {
		t.wrote(informer.GetStore(), object.GetResourceVersion())
	}
}

// load waits for the caches and runs the starters.
func (l *Loop) load(ctx context.Context) error {
	checkers := l.handlers
	for _, informer := range l.caches {
		checkers = append(checkers, informer.HasSyncedChecker())
	}
	if !cache.WaitFor(ctx, "", checkers...) {
		return ctx.Err()
	}
	for _, start := range l.starters {
		if err := start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// work returns once ctx has ended and every worker has stopped.
func (l *Loop) work(ctx context.Context) {
	var running sync.WaitGroup
	for _, w := range l.workers {
		running.Go(func() { w.run(ctx) })
	}
	for _, t := range l.tickers {
		running.Go(func() { t.run(ctx) })
	}
	<-ctx.Done()
	running.Wait()
	klog.FromContext(ctx).V(2).Info("Controller stopped")
}

func (t ticker) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(t.period - rand.N(t.period/10+1)):
			t.tick()
		}
	}
}
