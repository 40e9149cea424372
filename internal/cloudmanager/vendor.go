package cloudmanager

import (
	"context"
	"strings"

	"github.com/tropopause/tropopause/internal/manager"
)

// vendorControllers are those of every provider. Each runs only with its own.
func (c *choice) vendorControllers() (all []manager.Controller) {
	for _, provider := range c.providers {
		for _, controller := range provider.Controllers {
			setup := controller.Setup
			controller.Setup = func(ctx context.Context, loop *manager.Loop) error {
				if !strings.EqualFold(c.name, provider.Name) {
					return manager.Skip("it belongs to the provider " + provider.Name)
				}
				return setup(ctx, loop)
			}
			all = append(all, controller)
		}
	}
	return all
}

// othersControllers names those of the providers that are not chosen.
func (c *choice) othersControllers() (names []string) {
	for _, provider := range c.providers {
		for _, controller := range provider.Controllers {
			if c.name != "" && !strings.EqualFold(c.name, provider.Name) {
				names = append(names, controller.Name)
			}
		}
	}
	return names
}
