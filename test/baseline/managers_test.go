package baseline_test

import (
	"cmp"
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
	"github.com/tropopause/tropopause/internal/cloudmanager"
	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/manager"
)

func TestBaselineOfTheManagersFlags(t *testing.T) {
	for _, m := range []manager.Manager{cloudmanager.Declare(nil), coremanager.Declare()} {
		lines := baselinetest.Commands(manager.NewCommand(m))
		for _, c := range m.Controllers {
			name := m.Name + " --controllers has " + c.Name
			lines = append(lines, name+", which acts as "+cmp.Or(c.Account, c.Name))
			for _, alias := range c.Aliases {
				lines = append(lines, name+", also as "+alias)
			}
			if c.OffByDefault {
				lines = append(lines, name+", only if named")
			} else {
				lines = append(lines, name+", not declared as off")
			}
		}
		baselinetest.Check(t, m.Name, lines)
	}
}
