// Package ccm builds a cloud-controller-manager around one or more providers. A
// vendor's whole main function is:
//
//	os.Exit(manager.Execute(ccm.NewCommand(ccm.Provider{Name: "example", New: example.New})))
//
// A provider needs only the standard k8s.io/cloud-provider Interface. Package
// [github.com/tropopause/tropopause/pkg/cloudprovider] has what it may add.
package ccm

import (
	"github.com/spf13/cobra"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/cloudmanager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/manager"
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
	Accounts []manager.Account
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
	Controllers []manager.Controller
}

// NewCommand returns the cloud-controller-manager command. A provider that has
// registered itself with k8s.io/cloud-provider can be chosen without being listed.
func NewCommand(providers ...Provider) *cobra.Command {
	choices := make([]cloudmanager.Provider, len(providers))
	for i, provider := range providers {
		choices[i] = cloudmanager.Provider(provider)
	}
	return manager.NewCommand(cloudmanager.Declare(choices))
}
