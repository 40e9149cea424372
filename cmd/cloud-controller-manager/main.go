// Command cloud-controller-manager runs the loops that connect a cluster to its cloud.
package main

import (
	"os"

	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
	"github.com/tropopause/tropopause/pkg/manager"
)

func main() {
	os.Exit(manager.Execute(ccm.NewCommand(ccm.Provider{Name: local.Name, New: local.New})))
}
