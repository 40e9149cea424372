// Command cloud-controller-manager runs the loops that connect a cluster to its cloud.
package main

import (
	"os"

	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

func main() { os.Exit(ccm.Execute(ccm.NewCommand(providers()...))) }

func providers() []ccm.Provider {
	// The official managers have no volume loop, and their Kubernetes roles do not allow one.
	volumes := []string{"cloud-volume-controller"}
	return []ccm.Provider{
		{Name: aws.Name, New: aws.New, CheckConfig: aws.CheckConfig, OffByDefault: volumes},
		{Name: azure.Name, New: azure.New, CheckConfig: azure.CheckConfig, OffByDefault: volumes, AllocatesNodeCIDRs: true},
		{Name: local.Name, New: local.New, CheckConfig: local.CheckConfig},
	}
}
