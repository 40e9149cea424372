// Command cloud-e2e checks, from outside, what a cluster's cloud manager does.
package main

import (
	"os"

	"github.com/tropopause/tropopause/internal/e2esuite"
)

func main() { os.Exit(e2esuite.Execute(os.Args[1:], os.Stdout, os.Stderr)) }
