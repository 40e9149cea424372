package plan

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/console"
	"github.com/tropopause/tropopause/internal/phrase"
)

const (
	exitChanges    = extension.Exit(2)
	exitIncomplete = extension.Exit(3)
)

// Command declares plan.
func Command(p inspect.Provider) extension.Command {
	var output console.Flags
	return extension.Command{
		Use:   "plan",
		Short: "List what the loops would change now, and change nothing",
		Long: "Lists every change that the loops would make now, in the cloud and in the cluster. It writes nothing and\n" +
			"takes no lease, so it is safe beside a running manager. Give it the flags that the manager runs with.\n\n" +
			"Exit codes: 0 no changes, 1 it could not run, 2 changes, 3 the plan is incomplete.",
		Flags: output.Add,
		Run: func(cmd *cobra.Command, _ []string, m extension.Manager) (err error) {
			out, err := output.Open(cmd)
			if err != nil {
				return err
			}
			defer func() { err = out.Close(err) }()
			if err := m.Validate(); err != nil {
				return err
			}
			reword, err := skipDelays(cmd.Flags())
			if err != nil {
				return err
			}
			out.Doing("Connecting")
			cluster, err := inspect.Connect(cmd.Context(), m)
			if err != nil {
				return err
			}
			warnings, err := p.Open(cmd.Context(), cluster.Client)
			if err != nil {
				return err
			}
			rehearsed, err := cluster.Rehearse(cmd.Context(), m, p, inspect.Rehearsal{Progress: out.Doing})
			if err != nil {
				return err
			}
			reword(rehearsed)
			plan := Of(rehearsed)
			for _, warning := range warnings {
				plan.Warnings = append(plan.Warnings, Remark{"configuration", warning})
			}
			nodes, err := inspect.List[*v1.Node](cmd.Context(), cluster.Client.CoreV1().Nodes().List, "")
			if err != nil {
				return fmt.Errorf("listing nodes: %w", err)
			} else if len(nodes) > 0 && !slices.ContainsFunc(nodes, p.Cloud.Owns) {
				plan.Unknown = append(plan.Unknown, Remark{"nodes", "the manager would leave all of them alone: check --node-selector and --cloud-provider"})
			}
			return plan.show(out)
		},
	}
}

// show returns the exit code.
func (p Plan) show(out *console.Console) error {
	changes := p.Real()
	if out.JSON {
		out.Encode(p)
	} else {
		ShowChanges(out, changes)
		showRemarks(out, "SKIPPED", console.Faint, p.Skipped)
		showRemarks(out, "WARNING", console.Caution, p.Warnings)
		showRemarks(out, "NOT KNOWN", console.Bad, p.Unknown)
		p.summarize(out, changes)
	}
	switch {
	case len(p.Unknown) > 0:
		return exitIncomplete
	case len(changes) > 0:
		return exitChanges
	}
	return nil
}

// ShowChanges writes the table of changes.
func ShowChanges(out *console.Console, changes []Change) {
	var rows []console.Row
	for i, c := range changes {
		row := console.Row{Cells: []string{"", c.Object, c.In, c.Summary, c.New}}
		if i > 0 && changes[i-1].Object == c.Object {
			row.Cells[1] = ""
		}
		if c.Old != "" && c.New != "" {
			row.Cells[4] = c.Old + " -> " + c.New
		} else if c.Old != "" {
			row.Cells[4] = "was " + c.Old
		}
		if c.Destructive {
			row.Style, row.Cells[0] = console.Bad, "!"
		}
		rows = append(rows, row)
	}
	out.Table([]string{" ", "OBJECT", "IN", "CHANGE", "VALUE"}, rows)
}

// showRemarks gives one line to a cause that many subjects share, as in an outage.
func showRemarks(out *console.Console, title string, style console.Style, remarks []Remark) {
	const most = 3
	subjects := map[string]int{}
	for _, r := range remarks {
		subjects[r.Message]++
	}
	var rows []console.Row
	for _, r := range remarks {
		switch n := subjects[r.Message]; {
		case n > most:
			r.Subject, subjects[r.Message] = fmt.Sprintf("%s and %d more", r.Subject, n-1), 0
		case n == 0:
			continue
		}
		rows = append(rows, console.Row{Style: style, Cells: []string{r.Subject, r.Message}})
	}
	out.Table([]string{title, "WHY"}, rows)
}

func (p Plan) summarize(out *console.Console, changes []Change) {
	destructive := len(slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return !c.Destructive }))
	switch {
	case destructive > 0:
		out.Line(console.Bad, "%s, %d of them destructive (marked !).", phrase.Count(len(changes), "change"), destructive)
	case len(changes) > 0:
		out.Line(console.Caution, "%s, none of them destructive.", phrase.Count(len(changes), "change"))
	case len(p.Unknown) == 0:
		out.Line(console.Good, "No changes.")
	}
	if len(p.Unknown) > 0 {
		out.Line(console.Bad, "The plan is incomplete: %s could not be planned.", phrase.Count(len(p.Unknown), "item"))
	}
	if n := len(p.Changes) - len(changes); n > 0 {
		out.Line(console.Faint, "The manager would also set its own condition on %s.", phrase.Count(n, "Service"))
	}
}
