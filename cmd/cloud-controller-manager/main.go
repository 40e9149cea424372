// Command cloud-controller-manager runs the loops that connect a cluster to its cloud.
package main

import (
	"os"

	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
	"github.com/tropopause/tropopause/pkg/manager"
)

func main() {
	os.Exit(manager.Execute(ccm.NewCommand(
		// The official AWS manager has no volume loop, and its Kubernetes role does not allow one.
		ccm.Provider{Name: aws.Name, New: aws.New, CheckConfig: aws.CheckConfig, OffByDefault: []string{"cloud-volume-controller"}},
		ccm.Provider{Name: local.Name, New: local.New, CheckConfig: local.CheckConfig},
	)))
}
