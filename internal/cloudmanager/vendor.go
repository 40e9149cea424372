package cloudmanager

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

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

// checkDeclarations finds a vendor's mistakes that would otherwise show only once the process
// leads, or never: two loops of one name would share an account and its rights.
func (c *choice) checkDeclarations(all []manager.Controller) error {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	providers, controllers := sets.New[string](), sets.New[string]()
	for _, provider := range c.providers {
		name := strings.ToLower(provider.Name)
		check(name != "", "a provider needs a Name: give it the value of --cloud-provider")
		check(!providers.Has(name), "two providers are named %q: rename one", provider.Name)
		providers.Insert(name)
		for _, controller := range provider.Controllers {
			check(len(validation.IsDNS1123Subdomain(controller.Name)) == 0, "the controller %q needs a Name of lower-case letters, digits and inner hyphens", controller.Name)
			check(controller.Setup != nil, "the controller %q needs a Setup", controller.Name)
		}
	}
	for _, controller := range all {
		names := sets.New(controller.Aliases...).Insert(controller.Name)
		for _, name := range sets.List(names) {
			check(!controllers.Has(name), "two controllers answer to %q: rename the provider's", name)
			controllers.Insert(name)
		}
	}
	return errors.Join(problems...)
}
