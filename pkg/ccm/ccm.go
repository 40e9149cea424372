// Package ccm builds a cloud-controller-manager around one or more providers. A
// vendor's whole main function is:
//
//	os.Exit(ccm.Execute(ccm.NewCommand(ccm.Provider{Name: "example", New: example.New})))
//
// A provider needs only the standard k8s.io/cloud-provider Interface. Package
// [github.com/tropopause/tropopause/pkg/cloudprovider] has what it may add, and a
// [Controller] is a loop of the vendor's own.
package ccm

import (
	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/cloudmanager"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Provider is one value of --cloud-provider.
type Provider struct {
	// Name is that value.
	Name string
	// New gets the contents of --cloud-config, or nil if the flag is not set. It
	// runs on standbys too.
	New upstream.Factory
	// Accounts are those that the provider asks the client builder for. The rbac
	// command prints them.
	Accounts []Account
	// CheckConfig serves the check-config command, and the manager logs its warnings
	// at start-up. It may be nil.
	CheckConfig cloudprovider.ConfigChecker
	// OffByDefault names controllers that --controllers=* leaves out for this provider.
	OffByDefault []string
	// AllocatesNodeCIDRs puts the node-ipam loop in --controllers=*. Set it only if the
	// manager that this one replaces acts on --allocate-node-cidrs.
	AllocatesNodeCIDRs bool
	// Controllers are the vendor's own loops. They get flags, accounts, roles and health
	// checks like the built-in ones. The plan and doctor commands do not run them, since
	// nothing could keep them from writing to the cloud.
	Controllers []Controller
}

// Account is a service account that a provider uses outside any loop.
type Account struct {
	// Name is the account's, less any --service-account-prefix.
	Name string
	// Rules are granted to the account.
	Rules []rbacv1.PolicyRule
	// Watches are what the provider reads through the informers that it is given.
	Watches []schema.GroupVersionResource
}

// NewCommand returns the cloud-controller-manager command. A provider that has
// registered itself with k8s.io/cloud-provider can be chosen without being listed.
func NewCommand(providers ...Provider) *cobra.Command {
	choices := make([]cloudmanager.Provider, len(providers))
	for i, provider := range providers {
		choices[i] = provider.declare()
	}
	return manager.NewCommand(cloudmanager.Declare(choices))
}

// Execute runs the command from main and returns the exit code. It reports an error
// as one line.
func Execute(cmd *cobra.Command) int { return manager.Execute(cmd) }

func (p Provider) declare() cloudmanager.Provider {
	declared := cloudmanager.Provider{
		Name: p.Name, New: p.New, CheckConfig: p.CheckConfig, OffByDefault: p.OffByDefault, AllocatesNodeCIDRs: p.AllocatesNodeCIDRs,
	}
	for _, account := range p.Accounts {
		declared.Accounts = append(declared.Accounts, manager.Account(account))
	}
	for _, controller := range p.Controllers {
		declared.Controllers = append(declared.Controllers, controller.declare())
	}
	return declared
}
