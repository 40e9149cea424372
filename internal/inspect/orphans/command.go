// Package orphans is the command that lists, and on request deletes, what the cluster owns
// and nothing wants.
package orphans

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/console"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	exitOrphans    = extension.Exit(2)
	exitIncomplete = extension.Exit(3)
)

const mayLive = "The cluster may not be gone: "

// Report is the command's JSON. Fields may be added, and none is removed.
type Report struct {
	ClusterUID string   `json:"clusterUID"`
	Orphans    []Orphan `json:"orphans"`
	// Unknown says what could not be listed, so there may be further orphans.
	Unknown []string `json:"unknown"`
	// SignsOfLife are a teardown's reasons to doubt that the cluster is gone.
	SignsOfLife []string `json:"signsOfLife"`
}

// Orphan is one balancer or disk.
type Orphan struct {
	Kind     cloudprovider.OwnedKind `json:"kind"`
	ID       string                  `json:"id"`
	Owner    string                  `json:"owner"`
	OwnerUID string                  `json:"ownerUID"`
	Created  time.Time               `json:"created,omitzero"`
	Proof    string                  `json:"proof"`
	Deleted  bool                    `json:"deleted"`
	// Error says why it was not deleted.
	Error string `json:"error,omitempty"`

	owned cloudprovider.Owned
}

type options struct {
	output      console.Flags
	remove, yes bool
	teardown    string
	timeout     time.Duration
}

// Command declares orphans.
func Command(p inspect.Provider) extension.Command {
	var o options
	return extension.Command{
		Use:   "orphans",
		Short: "List balancers and disks that the cluster owns and nothing wants",
		Long: "Lists the balancers and disks that were made for this cluster and whose Service or claim is gone. It never\n" +
			"lists an installer's resource, a retained disk or a balancer that was handed to another controller.\n" +
			"Give it the flags that the manager runs with.\n\n" +
			"Exit codes: 0 none is left, 1 it could not run or a deletion failed, 2 there are orphans, 3 the list is incomplete.",
		Flags: func(fs *pflag.FlagSet) {
			o.output.Add(fs)
			fs.BoolVar(&o.remove, "delete", false, "Delete them, after asking.")
			fs.BoolVar(&o.yes, "yes", false, "With --delete, do not ask.")
			fs.StringVar(&o.teardown, "teardown", "", "The UID of a cluster that is gone, which was that of its namespace kube-system. All that it owned counts as an orphan.")
			fs.DurationVar(&o.timeout, "delete-timeout", 20*time.Minute, "How long to wait for the cloud to finish one deletion.")
		},
		Run: func(cmd *cobra.Command, _ []string, m extension.Manager) (err error) {
			out, err := o.output.Open(cmd)
			if err != nil {
				return err
			}
			defer func() { err = out.Close(err) }()
			if err := errors.Join(m.Validate(), o.validate(cmd.Flags())); err != nil {
				return err
			}
			return o.run(cmd, out, &search{Provider: p, manager: m, out: out, gone: o.teardown})
		},
	}
}

func (o *options) validate(flags *pflag.FlagSet) error {
	switch o.teardown = strings.ToLower(strings.TrimSpace(o.teardown)); {
	case o.yes && !o.remove:
		return errors.New("--yes does nothing without --delete")
	case o.timeout <= 0:
		return fmt.Errorf("--delete-timeout is %s: give a positive duration such as 20m", o.timeout)
	case flags.Changed("teardown") && !isUID(o.teardown):
		return fmt.Errorf("--teardown is %q: give the cluster's UID, which is in the tags of its balancers and disks", o.teardown)
	}
	return nil
}

func (o *options) run(cmd *cobra.Command, out *console.Console, s *search) error {
	report, err := s.find(cmd.Context())
	if err != nil {
		return err
	}
	if !out.JSON {
		report.show(out)
	}
	left := len(report.Orphans)
	if o.yes && len(report.SignsOfLife) > 0 {
		err = errors.New("nothing was deleted, since the cluster may not be gone: if you are sure that it is, leave out --yes and type its UID")
	} else if o.remove && left > 0 && (o.yes || o.confirm(cmd, out, report)) {
		if left, err = s.removeAll(cmd.Context(), report.Orphans, o.timeout); !out.JSON {
			report.showDeletions(out)
		}
	}
	if out.JSON {
		out.Encode(report)
	}
	switch {
	case err != nil:
		return err
	case left > 0:
		return exitOrphans
	case len(report.Unknown) > 0:
		return exitIncomplete
	}
	return nil
}

// confirm asks on the error stream, which a JSON answer leaves free. A teardown takes the UID.
func (o *options) confirm(cmd *cobra.Command, out *console.Console, report *Report) bool {
	out.Doing("")
	if out.JSON {
		for _, orphan := range report.Orphans {
			cmd.PrintErrln(console.Printable(fmt.Sprint(orphan.Kind, " ", orphan.ID, " of ", orphan.Owner)))
		}
		for _, sign := range report.SignsOfLife {
			cmd.PrintErrln(console.Printable(mayLive + sign))
		}
	}
	word := cmp.Or(o.teardown, "yes")
	if o.teardown != "" {
		cmd.PrintErrln("If that cluster still runs somewhere, this deletes balancers and disks that it uses.")
	}
	cmd.PrintErrf("Delete %s for good? Type %s to go on: ", phrase.Count(len(report.Orphans), "orphan"), word)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 1024)).ReadString('\n') // No answer is a no.
		answers <- answer
	}()
	select {
	case answer := <-answers:
		if strings.EqualFold(strings.TrimSpace(answer), word) {
			return true
		}
	case <-cmd.Context().Done():
	}
	cmd.PrintErrln("\nNothing was deleted. Pass --yes to delete without being asked.")
	return false
}

func (r *Report) show(out *console.Console) {
	var rows []console.Row
	for _, orphan := range r.Orphans {
		age := "unknown"
		if !orphan.Created.IsZero() {
			age = duration.HumanDuration(time.Since(orphan.Created))
		}
		rows = append(rows, console.Row{Cells: []string{string(orphan.Kind), orphan.ID, orphan.Owner, age, orphan.Proof}})
	}
	out.Table([]string{"KIND", "ID", "MADE FOR", "AGE", "PROOF"}, rows)
	switch {
	case len(rows) > 0:
		out.Line(console.Caution, "The cluster %s has %s.", r.ClusterUID, phrase.Count(len(rows), "orphan"))
	case len(r.Unknown) == 0:
		out.Line(console.Good, "The cluster %s has no orphans.", r.ClusterUID)
	default:
		out.Line(console.Caution, "The cluster %s has no orphans among what could be listed.", r.ClusterUID)
	}
	for _, gap := range r.Unknown {
		out.Line(console.Bad, "The list is incomplete: %s", gap)
	}
	for _, sign := range r.SignsOfLife {
		out.Line(console.Bad, "%s", mayLive+sign)
	}
}

func (r *Report) showDeletions(out *console.Console) {
	for _, orphan := range r.Orphans {
		if orphan.Deleted {
			out.Line(console.Good, "Deleted %s %s.", orphan.Kind, orphan.ID)
		} else if orphan.Error != "" {
			out.Line(console.Bad, "Kept %s %s: %s", orphan.Kind, orphan.ID, orphan.Error)
		}
	}
}
