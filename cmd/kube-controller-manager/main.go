// Command kube-controller-manager runs the loops of a cluster that need no cloud.
package main

import (
	"os"

	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/manager"
)

func main() {
	os.Exit(manager.Execute(manager.NewCommand(coremanager.Declare())))
}
