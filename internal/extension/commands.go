package extension

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/access"
)

// Command is a subcommand that takes the manager's flags, and never its lease.
type Command struct {
	Use, Short, Long string
	// MaxArgs is how many arguments it takes at most.
	MaxArgs int
	Flags   func(*pflag.FlagSet)
	// Run's command has a context that ends at a signal.
	Run func(cmd *cobra.Command, args []string, m Manager) error
}

// Exit is an error that sets the exit code. The command has said all that there is to say.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// ErrNoCluster is Config's error if the flags name no cluster, and the process is in no pod.
var ErrNoCluster = errors.New("--kubeconfig is required outside a cluster")

// Manager is a manager as a command's flags configure it.
type Manager interface {
	// Validate checks the flags. It comes before any other call.
	Validate() error
	// Config acts as the process.
	Config() (*rest.Config, error)
	// LoopConfig acts as a loop does, until the context ends.
	LoopConfig(ctx context.Context, loop string) (*rest.Config, error)
	// Lease is empty without leader election.
	Lease() types.NamespacedName
	// ProcessAccount is the service account to which the rbac command gives the process's rights.
	ProcessAccount() types.NamespacedName
	Needs() ([]Need, error)
	// Rehearse runs the loops until they have nothing left to do. The manager must be prepared.
	// What its Lead starts goes on until the context ends.
	Rehearse(context.Context, Rehearsal) (Outcome, error)
}

// Need is what one part of the manager must be allowed.
type Need struct {
	// Part is a loop's name, or a few words such as "leader election".
	Part string
	// Account is empty for the process itself.
	Account     types.NamespacedName
	Permissions []access.Permission
}

// Rehearsal is a run of the loops in which nothing waits for time to pass. Every loop acts
// as the process, and records no event.
type Rehearsal struct {
	// Config must keep writes from the API server.
	Config *rest.Config
	// Version is that of the last write to a resource, and Failure is why a cache will never load.
	Version func(schema.GroupResource) string
	Failure func() error
	// Omit names loops that must not run.
	Omit []string
	// Ready is called once the manager leads, before any loop is set up. Its error ends the run.
	Ready func(context.Context) error
	// Progress hears how many syncs have ended and how many are waiting.
	Progress func(done, pending int)
}

// Outcome is what the loops said in a rehearsal.
type Outcome struct {
	// Unsettled are the syncs that kept failing or waiting.
	Unsettled []Remark
	// Warnings are the events of that type which the loops would record besides.
	Warnings []Remark
	// Skipped has the reason of each selected loop that did not run. It is empty for an omitted one.
	Skipped map[string]string
}

// Remark is something that a loop said.
type Remark struct {
	Loop string
	// Object is nil if the loop named none. Key then says which item it was about.
	Object *v1.ObjectReference
	Key    string
	// Reason is that of an event, if there would be one.
	Reason string
	Err    error
	// Waits says that nothing has failed.
	Waits bool
}
