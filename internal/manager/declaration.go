package manager

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/subset"
)

// Controller declares one loop. Flag help, RBAC, health checks and the reference
// documentation all derive from it.
type Controller struct {
	// Name is used in --controllers, health checks and logs. It never changes.
	Name string
	// Aliases are further names for --controllers. The first labels metrics.
	Aliases []string
	// Summary says in one sentence what the loop does.
	Summary string
	// Account is the loop's service account when there is no
	// --service-account-prefix. It defaults to Name.
	Account string
	// StockUsesProcess says that the built-in roles give the loop's rights to the process and
	// to no account. With no prefix, the loop then acts as the process unless Account has them.
	StockUsesProcess bool
	// EventSource names the loop in events. Setting it grants the right to write them.
	EventSource string
	// OffByDefault keeps the loop out of --controllers=*.
	OffByDefault bool

	// Watches are the resources that the loop reads through Loop.Informers, which
	// list and watch as the process itself.
	Watches []schema.GroupVersionResource
	// WatchesEverything lets the process list and watch every resource, for Loop.Kinds.
	WatchesEverything bool
	// Subsets are the parts of further resources that the loop reads through Loop.Subset.
	Subsets []subset.Subset
	// Rules cover every request that the loop makes through Loop.Client.
	Rules []rbacv1.PolicyRule
	// NamespaceRules are further Rules, each for only the namespace that is its key.
	NamespaceRules map[string][]rbacv1.PolicyRule
	// OptionalRules cover requests that the loop can do without. They are granted like
	// Rules, and never affect readiness. One for events replaces that of EventSource.
	OptionalRules []rbacv1.PolicyRule

	// Flags adds the loop's own flags. Loops that add the same name each get its value. It may be nil.
	Flags func(*pflag.FlagSet)
	// Validate checks them at start-up, if the loop is selected. It may be nil.
	Validate func() error
	// Setup runs once the process leads, before any cache has loaded. It adds
	// handlers and workers to the loop, and makes no request but for discovery and through
	// Loop.Permitted. An error stops the process, unless it comes from Skip.
	Setup func(context.Context, *Loop) error
}

// rules are those that the loop needs: what the declaration states, and what it implies.
func (c *Controller) rules() []rbacv1.PolicyRule {
	forEvents := func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "events") }
	if c.EventSource == "" || slices.ContainsFunc(c.OptionalRules, forEvents) {
		return c.Rules
	}
	return append(slices.Clone(c.Rules), access.Rule("", "events", "create patch"))
}

func (c *Controller) watchRules() []rbacv1.PolicyRule {
	if c.WatchesEverything {
		return []rbacv1.PolicyRule{access.Rule("*", "*", "list watch")}
	}
	var rules []rbacv1.PolicyRule
	for _, watched := range c.Watches {
		rules = append(rules, access.Rule(watched.Group, watched.Resource, "list watch"))
	}
	return rules
}

// Skip is what Setup returns, before it touches the loop, when the loop does not
// apply to this cluster. The reason is logged.
func Skip(reason string) error { return skipError(reason) }

type skipError string

func (e skipError) Error() string { return string(e) }

// Manager declares one binary.
type Manager struct {
	// Name is the command's, and the default for the lease and the process's account.
	Name string
	// Summary opens the help text.
	Summary string
	// SecurePort is the default of --secure-port.
	SecurePort int
	// Controllers are all the loops that the binary can run.
	Controllers []Controller
	// StockControllers are those of a program of the same name, of which this one has
	// only some. Setting them makes --controllers accept them all and --feature-gates
	// accept that program's gates, guards its lease, and adds the complement command.
	StockControllers []StockController
	// OffByDefault gives the Name of each further controller that --controllers=*
	// leaves out. It is called after the flags are parsed, and may be nil.
	OffByDefault func() ([]string, error)

	// Flags adds flags that belong to no one loop. It may be nil.
	Flags func(*pflag.FlagSet)
	// FlagAliases gives further names to flags of any part of the manager: each key is
	// another name for its value.
	FlagAliases map[string]string
	// StockFlags are those of the program that this one replaces. Any that nothing
	// here declares is accepted, hidden from the help, and logged if it is set.
	StockFlags *pflag.FlagSet
	// Rules are granted to the process itself, for what Lead does with
	// Process.Client. Lead must cope without them: they never affect readiness.
	Rules []rbacv1.PolicyRule
	// NamespaceRules gives, by namespace, further rules of the process, for what Prepare
	// does with its client. It is called after the flags are parsed, and may be nil.
	NamespaceRules func() (map[string][]rbacv1.PolicyRule, error)
	// Accounts lists identities, beyond the loops', that Lead may ask for. It is
	// called after the flags are parsed, and may be nil.
	Accounts func() ([]Account, error)

	// CheckConfig, if set, adds the check-config command. It judges what Prepare would
	// read, makes no request, and writes a description. Each line of its error is one mistake.
	CheckConfig func(io.Writer) error
	// Prepare runs once at start-up, on standbys too. Its client acts as the process itself,
	// and its context ends when the process stops. It may be nil.
	Prepare func(context.Context, kubernetes.Interface) error
	// Trim drops what no loop reads from an object on its way into a shared cache.
	// It may be nil.
	Trim func(object any)
	// Lead runs once the process leads, before any Setup. Its context ends when
	// the loops stop. The process is not ready meanwhile, and not live if a Step in
	// it hangs. It may be nil.
	Lead func(context.Context, Process) error

	// Extensions are the binary's further commands and servers.
	Extensions extension.Extensions

	// stopTimeout is zero outside tests.
	stopTimeout time.Duration
}

// StockController is a loop of the program that a manager runs beside or replaces.
type StockController struct {
	// Name and Aliases are as in Controller.
	Name    string
	Aliases []string
	// Default is set if that program runs it with no further flag or feature gate.
	Default bool
	// SeparatedBy names a feature gate without which that program runs it inside
	// another loop, where --controllers cannot reach it. It is usually empty.
	SeparatedBy string
}

// Account is a service account that belongs to no loop.
type Account struct {
	// Name is the account's, less any --service-account-prefix.
	Name string
	// Rules are granted to the account.
	Rules []rbacv1.PolicyRule
	// Watches are what its user reads through Process.Informers.
	Watches []schema.GroupVersionResource
}

// Process is what the leading manager offers to code outside its loops.
type Process struct {
	// Client acts as the process itself.
	Client kubernetes.Interface
	// Informers is shared with the loops, and is started after Lead returns.
	Informers informers.SharedInformerFactory
	// Config returns a client configuration that acts as the named account.
	Config func(account string) (*rest.Config, error)
}
