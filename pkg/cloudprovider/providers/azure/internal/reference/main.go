// Command reference writes the Azure provider's reference pages from its declarations, or
// with -check fails if they are stale.
package main

import (
	"slices"

	"github.com/tropopause/tropopause/internal/refpages"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/disks"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
)

func main() {
	refpages.Main(map[string]string{
		"azure-annotations.md": annotation.Reference(),
		"azure-config.md":      config.Reference(),
		"azure-disks.md":       disks.Reference(),
		"azure-role.md": role.Reference(
			role.Loop{Name: "node", Needs: machines.Needs},
			role.Loop{Name: "route", Needs: slices.Concat(machines.Needs, routes.Needs)},
			role.Loop{Name: "service", Needs: balancer.Needs},
			role.Loop{Name: "volume", Needs: disks.Needs},
		),
	})
}
