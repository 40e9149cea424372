package manager

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/tropopause/tropopause/internal/loopstatus"
)

const allowUncoveredFlag = "allow-uncovered-controllers"

func (c *StockController) answersTo(name string) bool {
	return name == c.Name || slices.Contains(c.Aliases, name)
}

// controllerLists is --controllers, and remembers each use of the flag apart.
type controllerLists struct {
	pflag.Value
	uses [][]string
}

func (l *controllerLists) wrap(flag *pflag.Flag) { l.Value, flag.Value = flag.Value, l }

// Set adds to the earlier uses, as in the stock manager.
func (l *controllerLists) Set(list string) error {
	l.uses = append(l.uses, strings.Split(strings.ReplaceAll(list, " ", ""), ","))
	return l.Value.Set(list)
}

// checkNarrowing catches a list that was added to a command line with *, such as kubeadm's,
// in the belief that it replaces it. Beside that list's complement, loops would run twice.
func (l *controllerLists) checkNarrowing(m *Manager) error {
	hasStar := func(use []string) bool { return slices.Contains(use, "*") }
	if !slices.ContainsFunc(l.uses, hasStar) {
		return nil
	}
	for _, use := range l.uses {
		namesDefault := func(c Controller) bool { return !c.OffByDefault && slices.ContainsFunc(use, c.answersTo) }
		if !hasStar(use) && slices.ContainsFunc(m.Controllers, namesDefault) {
			return fmt.Errorf("--controllers=%s does not replace the other --controllers, whose * would still run every loop: keep only one of them",
				strings.Join(use, ","))
		}
	}
	return nil
}

func (s *selection) has(name string) bool {
	return slices.ContainsFunc(s.slots, func(slot *slot) bool { return slot.controller.Name == name })
}

func (o *options) takesStockLease() bool {
	election := o.generic.LeaderElection
	return election.LeaderElect && election.ResourceName == o.manager.Name && election.ResourceNamespace == metav1.NamespaceSystem
}

// displaced names the default stock loops that stop when this process leads, because
// it takes the stock manager's lease and does not run them.
func (s *selection) displaced(o *options) []string {
	if !o.takesStockLease() {
		return nil
	}
	var names []string
	for _, stock := range o.manager.StockControllers {
		if stock.Default && !s.has(stock.Name) {
			names = append(names, stock.Name)
		}
	}
	return names
}

func (s *selection) guardStockLease(o *options) error {
	displaced := s.displaced(o)
	if len(displaced) == 0 || o.allowUncovered {
		return nil
	}
	return fmt.Errorf("the lease %s/%s is the stock manager's, and taking it would stop default controllers that do not run here (%s): "+
		"to run beside the stock manager, give it the --controllers that '%[2]s complement' prints, and give this one another "+
		"--leader-elect-resource-name; to do without those controllers, add --%[4]s",
		metav1.NamespaceSystem, o.manager.Name, strings.Join(displaced, ", "), allowUncoveredFlag)
}

// complement is the --controllers of a stock manager that runs the default loops and those
// that are asked for here, less the selected ones. It has no alias, so each loop is named once.
func (s *selection) complement(o *options) (string, error) {
	for _, slot := range s.slots {
		// Whichever of the two won that lease would keep the other's migrated loops from running.
		if slot.migrated && slot.state != loopstatus.Skipped {
			return "", fmt.Errorf("--enable-leader-migration puts %s under the lease %s, which the two managers cannot share: "+
				"leave that controller to the stock manager, or turn leader migration off", slot.controller.Name, s.migrationLease)
		}
	}
	items := []string{"*"}
	for _, stock := range o.manager.StockControllers {
		if on, set := o.gates.inert[stock.SeparatedBy]; set && !on {
			return "", fmt.Errorf("--feature-gates: with %s=false the stock manager runs %s inside another controller, "+
				"whatever its --controllers says: remove the gate from both command lines", stock.SeparatedBy, stock.Name)
		}
		if s.has(stock.Name) {
			items = append(items, "-"+stock.Name)
		} else if !stock.Default && slices.Contains(s.uncovered, stock.Name) {
			items = append(items, stock.Name)
		}
	}
	return strings.Join(items, ","), nil
}

func newComplementCommand(o *options, columns int) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "complement",
		Short: "Print the --controllers value for a stock manager beside this one",
		Long: "Prints the --controllers value with which the stock manager runs every default controller that this one does not,\n" +
			"and any other that is named here and that this one lacks. Give it the flags that this manager runs with.\n" +
			"The two need different leases. It makes no request.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			selected, err := o.selectControllers()
			if err := errors.Join(err, o.validate()); err != nil {
				return err
			}
			value, err := selected.complement(o)
			if err != nil {
				return err
			}
			// The stock manager is changed first, so these loops would then run nowhere.
			if err := selected.validateControllers(); err != nil {
				cmd.PrintErrln("Warning: this manager would not start with these flags:", err)
			}
			if o.takesStockLease() {
				cmd.PrintErrln("Warning: with the same lease only one of the two managers would run: give this one another --leader-elect-resource-name")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), value)
			return err
		},
	}
	cliflag.SetUsageAndHelpFunc(cmd, cliflag.NamedFlagSets{}, columns)
	return cmd
}
