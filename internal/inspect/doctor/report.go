// Package doctor is the command that finds what keeps the manager from working, and says how
// to mend it.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tropopause/tropopause/internal/inspect/console"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/phrase"
)

// Report is the command's JSON. Fields may be added, and none is removed.
type Report struct {
	Findings []Finding `json:"findings"`
	// Object is set if one was asked about.
	Object *Object `json:"object,omitempty"`
}

// Status is a check's verdict.
type Status string

// The verdicts. Only a Problem sets the exit code.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Problem Status = "problem"
	// Skipped is for a check that could not be made, or does not apply.
	Skipped Status = "skipped"
)

// Finding is the result of one check of one subject.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
	Cause   string `json:"cause,omitempty"`
	Fix     string `json:"fix,omitempty"`
}

const (
	checkConfig      = "config"
	checkCluster     = "cluster"
	checkCredentials = "credentials"
	checkCloud       = "cloud"
	checkIdentity    = "identity"
	checkPermissions = "permissions"
	checkLease       = "lease"
	checkLoops       = "loops"
	checkObjects     = "objects"
)

var checkOrder = []string{checkConfig, checkCluster, checkCredentials, checkCloud, checkIdentity, checkPermissions, checkLease, checkLoops, checkObjects}

// Object is all that is known of one Node, Service or claim.
type Object struct {
	Name      string     `json:"name"`
	Facts     []Fact     `json:"facts"`
	Resources []Resource `json:"resources"`
	// Changes are those that the manager would make to it now.
	Changes []plan.Change `json:"changes"`
	Events  []Event       `json:"events"`
}

// Fact is one line about an object.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Resource is something that the cloud has for an object.
type Resource struct {
	Kind   string `json:"kind"`
	ID     string `json:"id"`
	Detail string `json:"detail,omitempty"`
}

// Event is a warning that the cluster has recorded.
type Event struct {
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

func (r *Report) add(f Finding) { r.Findings = append(r.Findings, f) }

func (r *Report) say(check string, status Status, subject, format string, args ...any) {
	r.add(Finding{Check: check, Status: status, Subject: subject, Message: fmt.Sprintf(format, args...)})
}

func (r *Report) count(status Status) int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Status != status }))
}

func (r *Report) sort() {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(checkOrder, a.Check), slices.Index(checkOrder, b.Check))
	})
}

func (r *Report) show(out *console.Console) {
	if r.Object != nil {
		r.Object.show(out)
	}
	var rows []console.Row
	for _, f := range grouped(r.Findings) {
		if r.Object != nil && f.Status == OK && f.Check != checkObjects {
			continue
		}
		style := map[Status]console.Style{OK: console.Good, Warning: console.Caution, Problem: console.Bad, Skipped: console.Faint}[f.Status]
		if f.Subject != "" {
			f.Message = f.Subject + ": " + f.Message
		}
		rows = append(rows, console.Row{Style: style, Cells: []string{string(f.Status), f.Check, f.Message}})
		for _, detail := range [][2]string{{"cause", f.Cause}, {"fix", f.Fix}} {
			if detail[1] != "" {
				rows = append(rows, console.Row{Cells: []string{"", "", "  " + detail[0] + ": " + detail[1]}})
			}
		}
	}
	out.Table([]string{"STATUS", "CHECK", "FINDING"}, rows)
	switch problems, warnings := r.count(Problem), r.count(Warning); {
	case problems > 0:
		out.Line(console.Bad, "%s, %s.", phrase.Count(problems, "problem"), phrase.Count(warnings, "warning"))
	case warnings > 0:
		out.Line(console.Caution, "No problems, %s.", phrase.Count(warnings, "warning"))
	default:
		out.Line(console.Good, "No problems.")
	}
}

// grouped gives one row to a finding that many subjects share, as in an outage.
func grouped(findings []Finding) (rows []Finding) {
	const most = 3
	common := func(f Finding) Finding { f.Subject = ""; return f }
	subjects := map[Finding]int{}
	for _, f := range findings {
		subjects[common(f)]++
	}
	for _, f := range findings {
		switch n := subjects[common(f)]; {
		case n > most:
			f.Subject, subjects[common(f)] = fmt.Sprintf("%s and %d more", f.Subject, n-1), 0
		case n == 0:
			continue
		}
		rows = append(rows, f)
	}
	return rows
}

func (o *Object) show(out *console.Console) {
	var facts, resources, events []console.Row
	for _, f := range o.Facts {
		facts = append(facts, console.Row{Cells: []string{"  " + f.Name, f.Value}})
	}
	for _, r := range o.Resources {
		resources = append(resources, console.Row{Cells: []string{r.Kind, r.ID, r.Detail}})
	}
	for _, e := range o.Events {
		events = append(events, console.Row{Cells: []string{e.Reason, ago(e.Time), e.Message}})
	}
	out.Line(console.Heading, "%s", o.Name)
	out.Table(nil, facts)
	out.Table([]string{"IN THE CLOUD", "ID", "STATE"}, resources)
	out.Table([]string{"WARNING", "WHEN", "MESSAGE"}, events)
	plan.ShowChanges(out, o.Changes)
}

func ago(t time.Time) string { return duration.HumanDuration(time.Since(t)) + " ago" }
