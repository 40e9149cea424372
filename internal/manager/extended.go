package manager

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

func newExtendedCommand(o *options, declared extension.Command, columns int) *cobra.Command {
	cmd := &cobra.Command{
		Use: declared.Use, Short: declared.Short, Long: declared.Long,
		RunE: func(cmd *cobra.Command, args []string) error {
			args = slices.DeleteFunc(args, func(arg string) bool { return arg == "" })
			if err := noArguments(cmd, args[min(len(args), declared.MaxArgs):]); err != nil {
				return err
			}
			// The daemon's flags often have -v=2, and its log would drown the answer.
			const leastVerbosity = 3
			if _, err := logr.FromContext(cmd.Context()); err != nil && o.logging.Verbosity < leastVerbosity {
				klog.SetLogger(logr.Discard())
			} else if err := o.startLogging(cmd.Context()); err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			cmd.SetContext(ctx)
			return declared.Run(cmd, args, &invocation{options: o})
		},
	}
	var flags cliflag.NamedFlagSets
	declared.Flags(flags.FlagSet(cmd.Name()))
	cmd.Flags().AddFlagSet(flags.FlagSet(cmd.Name()))
	cliflag.SetUsageAndHelpFunc(cmd, flags, columns)
	return cmd
}

// invocation is an extension.Manager.
type invocation struct {
	options  *options
	selected *selection
}

func (i *invocation) Validate() (err error) {
	i.selected, err = i.options.selectAndValidate()
	return err
}

func (i *invocation) Config() (*rest.Config, error) { return i.options.restConfig() }

func (i *invocation) Lease() types.NamespacedName { return i.options.lease() }

func (i *invocation) ProcessAccount() types.NamespacedName {
	o := i.options
	return types.NamespacedName{Namespace: o.accountNamespace, Name: o.accountPrefix + o.manager.Name}
}

func (i *invocation) LoopConfig(ctx context.Context, loop string) (*rest.Config, error) {
	selected := slices.IndexFunc(i.selected.slots, func(s *slot) bool { return s.controller.Name == loop })
	if selected < 0 {
		return i.Config()
	}
	clients, err := newClients(ctx, i.options, nil)
	if err != nil {
		return nil, err
	}
	identity, err := clients.identity(i.options.accountOf(i.selected.slots[selected].controller))
	if err != nil {
		return nil, err
	}
	return identity.Config(loop), nil
}

func (i *invocation) Needs() (needs []extension.Need, err error) {
	o := i.options
	for _, s := range i.selected.slots {
		c := s.controller
		if s.state == loopstatus.Skipped {
			continue
		}
		process := extension.Need{Part: c.Name, Permissions: c.processNeeds()}
		if !o.useAccounts {
			process.Permissions = append(process.Permissions, c.accountNeeds()...)
			needs = append(needs, process)
			continue
		}
		account := types.NamespacedName{Namespace: o.accountNamespace, Name: o.accountOf(c)}
		process.Permissions = append(process.Permissions, access.Expand(account.Namespace, access.Rule("", "serviceaccounts/token", "create", account.Name))...)
		needs = append(needs, process, extension.Need{Part: c.Name, Account: account, Permissions: c.accountNeeds()})
	}
	if lease := o.lease(); lease.Name != "" {
		needs = append(needs, extension.Need{Part: "leader election", Permissions: access.Expand(lease.Namespace, i.selected.leaseRules(o)...)})
	}
	if o.manager.NamespaceRules != nil {
		byNamespace, err := o.manager.NamespaceRules()
		if err != nil {
			return nil, fmt.Errorf("listing the manager's own rules: %w", err)
		}
		for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
			needs = append(needs, extension.Need{Part: "configuration", Permissions: access.Expand(namespace, byNamespace[namespace]...)})
		}
	}
	return needs, nil
}
