package ccm_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

func TestTheOfficialAzureRoleAndCommandLineAreEnough(t *testing.T) {
	const account = "azure-cloud-controller-manager"
	s := clt.New(t)
	// The official chart grants these, and a little more.
	s.Install(account,
		access.Rule("", "nodes", "*"),
		access.Rule("", "nodes/status", "patch"),
		access.Rule("", "services services/status", "list watch patch update"),
		access.Rule("", "events", "create patch update"),
		access.Rule("coordination.k8s.io", "leases", "get create update"))
	s.AddNode("a")
	s.AddService("web")
	p := s.StartAs(account, func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: local.Name, New: local.New, OffByDefault: []string{"volume"}, AllocatesNodeCIDRs: true})
	}, s.Args("*,-cloud-node", strings.Fields(
		"--allocate-node-cidrs=true --cluster-name=prod --configure-cloud-routes=true --leader-elect=true --route-reconciliation-period=10s")...)...)
	s.Eventually("the Node has ranges and routes, and the Service is served", func() error {
		routes, err := s.Cloud.Admin.ListRoutes(t.Context())
		return errors.Join(err, clt.Same(len(routes), 2), s.Serves("web")())
	})
	s.Check(clt.Same(p.TakeDenials(), []string{"get namespaces kube-system/kube-system"}))
}
