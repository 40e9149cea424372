package manager

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/suggest"
)

// selection is what the flags ask this process to run.
type selection struct {
	slots []*slot
	// uncovered are the stock loops that --controllers asks for and that do not exist here.
	uncovered []string
	// migrationLease is empty unless leader migration applies to a loop that runs here.
	migrationLease string
}

// selectAndValidate checks the common flags and those of each selected loop.
func (o *options) selectAndValidate() (*selection, error) {
	selected, err := o.selectControllers()
	problems := []error{err, o.validate()}
	if err == nil {
		problems = append(problems, selected.guardStockLease(o), selected.validateControllers())
	}
	return selected, errors.Join(problems...)
}

func (s *selection) validateControllers() error {
	var problems []error
	for _, slot := range s.slots {
		if validate := slot.controller.Validate; validate != nil {
			problems = append(problems, validate())
		}
	}
	return errors.Join(problems...)
}

func (o *options) selectControllers() (*selection, error) {
	wanted, uncovered, err := choose(o.manager, o.generic.Controllers)
	if err := cmp.Or(err, o.controllerLists.checkNarrowing(o.manager)); err != nil {
		return nil, err
	}
	s := &selection{uncovered: uncovered}
	for _, c := range wanted {
		s.slots = append(s.slots, &slot{controller: c, state: loopstatus.Standby})
	}
	if !o.generic.LeaderElection.LeaderElect || !o.generic.LeaderMigration.Enabled {
		return s, nil
	}
	migration, err := loadMigration(o.generic.LeaderMigration.ControllerMigrationConfig)
	if err != nil {
		return nil, fmt.Errorf("--leader-migration-config: %w", err)
	}
	if migration.LeaderName == o.generic.LeaderElection.ResourceName {
		return nil, fmt.Errorf("--leader-migration-config: leaderName %q is the main lease: give the migration another", migration.LeaderName)
	}
	for _, entry := range migration.ControllerLeaders {
		for _, slot := range s.slots {
			// The stock default calls two controllers by their accounts' names.
			if c := slot.controller; !c.answersTo(entry.Name) && cmp.Or(c.Account, c.Name) != entry.Name {
				continue
			}
			slot.migrated = true
			if entry.Component != "*" && entry.Component != o.manager.Name {
				slot.state, slot.skipReason = loopstatus.Skipped, "leader migration assigns it to "+entry.Component
			} else {
				// A process with no such loop leaves the lease to one that has.
				s.migrationLease = migration.LeaderName
			}
		}
	}
	return s, nil
}

func (c *Controller) answersTo(name string) bool {
	return name == c.Name || slices.Contains(c.Aliases, name)
}

// choose reads --controllers. The first mention of a controller decides, and *
// stands for those that are on by default and not mentioned at all.
func choose(m *Manager, list []string) (wanted []*Controller, uncovered []string, err error) {
	var leftOut []string
	if m.OffByDefault != nil {
		if leftOut, err = m.OffByDefault(); err != nil {
			return nil, nil, err
		}
	}
	decided := map[string]bool{}
	star := false
	for _, item := range list {
		name, off := strings.CutPrefix(strings.TrimSpace(item), "-")
		if name == "*" && !off {
			star = true
			continue
		}
		if i := slices.IndexFunc(m.Controllers, func(c Controller) bool { return c.answersTo(name) }); i >= 0 {
			name = m.Controllers[i].Name
		} else if i := slices.IndexFunc(m.StockControllers, func(c StockController) bool { return c.answersTo(name) }); i >= 0 {
			name = m.StockControllers[i].Name
		} else {
			return nil, nil, fmt.Errorf("--controllers: unknown controller %q: %s", name, hintAtController(m, name))
		}
		if _, mentioned := decided[name]; !mentioned {
			decided[name] = !off
		}
	}
	for i := range m.Controllers {
		c := &m.Controllers[i]
		if on, mentioned := decided[c.Name]; on || !mentioned && star && !c.OffByDefault && !slices.Contains(leftOut, c.Name) {
			wanted = append(wanted, c)
		}
	}
	for _, stock := range m.StockControllers {
		covered := slices.ContainsFunc(m.Controllers, func(c Controller) bool { return c.Name == stock.Name })
		if on, mentioned := decided[stock.Name]; !covered && (on || !mentioned && star && stock.Default) {
			uncovered = append(uncovered, stock.Name)
		}
	}
	return wanted, uncovered, nil
}

func hintAtController(m *Manager, typed string) string {
	var names, others []string
	for _, c := range m.Controllers {
		names, others = append(names, c.Name), append(others, c.Aliases...)
	}
	for _, c := range m.StockControllers {
		others = append(append(others, c.Name), c.Aliases...)
	}
	if nearest, ok := suggest.Nearest(typed, slices.Concat(names, others)); ok {
		names = []string{nearest}
	}
	return suggest.Hint(typed, names)
}
