package ccm

import (
	"context"
	"time"

	"github.com/spf13/pflag"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/tropopause/tropopause/internal/manager"
)

// Controller declares a vendor's own loop. Its flag help, its role and its health
// checks all derive from this.
type Controller struct {
	// Name is used in --controllers, health checks and logs. It must suit a service account.
	// No other controller of the binary may have it, or any of the Aliases.
	Name string
	// Aliases are further names for --controllers. The first labels metrics.
	Aliases []string
	// Summary says in one sentence what the loop does.
	Summary string
	// Account is the loop's service account when there is no
	// --service-account-prefix. It defaults to Name.
	Account string
	// EventSource names the loop in events. Setting it grants the right to write them.
	EventSource string
	// OffByDefault keeps the loop out of --controllers=*.
	OffByDefault bool

	// Watches are the resources that the loop reads through Loop.Informers, which
	// list and watch as the process itself. They must be built into Kubernetes: for a custom
	// resource, see [Watch].
	Watches []schema.GroupVersionResource
	// Rules cover every request that the loop makes through Loop.Client.
	Rules []rbacv1.PolicyRule

	// Flags adds the loop's own flags. It may be nil.
	Flags func(*pflag.FlagSet)
	// Validate checks them at start-up, if the loop is selected. It may be nil.
	Validate func() error
	// Setup runs once the process leads, before any cache has loaded. It adds handlers and
	// workers to the loop, and waits for no request. Its context ends when the loops stop.
	// An error stops the process, unless it comes from [Skip].
	Setup func(context.Context, *Loop) error
}

func (c Controller) declare() manager.Controller {
	declared := manager.Controller{
		Name: c.Name, Aliases: c.Aliases, Summary: c.Summary, Account: c.Account, EventSource: c.EventSource,
		OffByDefault: c.OffByDefault, Watches: c.Watches, Rules: c.Rules, Flags: c.Flags, Validate: c.Validate,
	}
	if c.Setup != nil {
		declared.Setup = func(ctx context.Context, loop *manager.Loop) error {
			return c.Setup(ctx, &Loop{Client: loop.Client, Config: loop.Config, Informers: loop.Informers, Events: loop.Events, loop: loop})
		}
	}
	return declared
}

// Skip is what Setup returns, before it touches the loop, when the loop does not
// apply to this cluster. The reason is logged.
func Skip(reason string) error { return manager.Skip(reason) }

// Loop is what a controller's Setup builds on. Handlers, workers and the like may be added
// only during Setup. No worker runs until the caches in Controller.Watches have loaded.
type Loop struct {
	// Client and Config act as the loop's service account.
	Client kubernetes.Interface
	Config *rest.Config
	// Informers is shared by all loops. Its objects lack managedFields and must
	// not be changed.
	Informers informers.SharedInformerFactory
	// Events records events in the background, if the controller has an EventSource.
	Events record.EventRecorder

	loop *manager.Loop
}

// Watch calls changed for every change that the informer sees. Before is nil for
// an object that is new to the cache, and after is nil for one that is gone. An
// object that was replaced by a namesake is reported as gone, then as new.
// Changed must not block: it adds keys to workers.
//
// Call it during Setup. The informer may be the vendor's own, built from Loop.Config and covered
// by Controller.Rules. The loop waits for it to load, so start it in Setup and not in OnStart.
func Watch[T metav1.Object](loop *Loop, informer cache.SharedIndexInformer, changed func(before, after T)) {
	manager.Watch(loop.loop, informer, changed)
}

// OnStart runs start after the caches have loaded and before any worker. An
// error stops the process.
func (l *Loop) OnStart(start func(context.Context) error) { l.loop.OnStart(start) }

// Every calls tick once a period, which must be positive, the first time one period after the
// start. Each period is up to a tenth shorter, so that loops and clusters drift apart.
// Tick must not block: it adds keys to workers.
func (l *Loop) Every(period time.Duration, tick func()) { l.loop.Every(period, tick) }

// Wrote takes the object that a successful write returned, during a sync. That
// key is not synced again until the cache holds the write, so a sync never acts
// on a state older than its own last. Kinds that are not in Controller.Watches are ignored.
func (l *Loop) Wrote(ctx context.Context, object interface {
	runtime.Object
	metav1.Object
}) {
	l.loop.Wrote(ctx, object)
}
