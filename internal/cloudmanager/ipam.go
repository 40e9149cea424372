package cloudmanager

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/manager"
)

// lendFlag returns a reader of one of a loop's flags, since only one loop can declare it.
func lendFlag(owner *manager.Controller, name string) func() string {
	declare := owner.Flags
	var flag *pflag.Flag
	owner.Flags = func(fs *pflag.FlagSet) {
		declare(fs)
		flag = fs.Lookup(name)
	}
	return func() string { return flag.Value.String() }
}

// leftOut adds the allocator to offByDefault, unless a candidate asks for it. Elsewhere,
// installers pass --allocate-node-cidrs to both managers and mean the core one to act.
func (c *choice) leftOut(controllers []manager.Controller, allocator string) ([]string, error) {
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
