package cloudmanager

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/suggest"
)

// leftOut names the controllers that --controllers=* does not stand for. The allocator is one
// unless a candidate asks for it: elsewhere, installers pass --allocate-node-cidrs to both
// managers and mean the core one to act.
func (c *choice) leftOut(controllers []manager.Controller, allocator string) ([]string, error) {
	// Every command starts by choosing its controllers.
	if err := c.checkDeclarations(controllers); err != nil {
		return nil, err
	}
	off, err := c.offByDefault(controllers)
	if err != nil {
		return nil, err
	}
	providers, err := c.candidates()
	if !slices.ContainsFunc(providers, func(p Provider) bool { return p.AllocatesNodeCIDRs }) {
		off = append(off, allocator)
	}
	return append(off, c.othersControllers()...), err
}

// offByDefault names the controllers that every candidate leaves out.
func (c *choice) offByDefault(controllers []manager.Controller) ([]string, error) {
	providers, err := c.candidates()
	if err != nil {
		return nil, err
	}
	var known, off []string
	for _, controller := range controllers {
		names := append([]string{controller.Name}, controller.Aliases...)
		known = append(known, names...)
		runs := func(provider Provider) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(provider.OffByDefault, name) })
		}
		if len(providers) > 0 && !slices.ContainsFunc(providers, runs) {
			off = append(off, controller.Name)
		}
	}
	for _, provider := range providers {
		for _, name := range provider.OffByDefault {
			if !slices.Contains(known, name) {
				return nil, fmt.Errorf("the provider %s has the unknown controller %q in OffByDefault: %s", provider.Name, name, suggest.Hint(name, known))
			}
		}
	}
	return off, nil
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
