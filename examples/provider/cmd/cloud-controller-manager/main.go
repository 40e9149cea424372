// Command cloud-controller-manager connects a cluster to the Nimbus cloud.
package main

import (
	"os"

	"example.com/nimbus/provider"

	"github.com/tropopause/tropopause/pkg/ccm"
)

func main() { os.Exit(ccm.Execute(ccm.NewCommand(provider.Declare()))) }
