// Local-cluster runs a Kubernetes cluster and its cloud on one machine.
package main

import (
	"os"

	"github.com/tropopause/tropopause/internal/localcluster/command"
)

func main() { os.Exit(command.Execute()) }
