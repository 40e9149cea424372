// Command cloud-controller-manager connects a cluster to the Nimbus cloud.
package main

import (
	"os"

	"example.com/nimbus/provider"

	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/manager"
)

func main() { os.Exit(manager.Execute(ccm.NewCommand(provider.Declare()))) }
