// Package plan is the command that lists what the loops would change now. It runs the loops
// themselves, with every write kept back, so it has no rules of its own to go out of date.
package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tropopause/tropopause/internal/inspect"
)

// Plan is the command's JSON. Fields may be added, and none is removed.
type Plan struct {
	Changes []Change `json:"changes"`
	// Unknown is what could not be planned, so there may be further changes.
	Unknown []Remark `json:"unknown"`
	// Warnings are those that the loops would record.
	Warnings []Remark `json:"warnings"`
	// Skipped are the selected loops that do not apply to this cluster.
	Skipped []Remark `json:"skipped"`
}

// Where a change is made.
const (
	InCloud   = "cloud"
	InCluster = "cluster"
)

// Change is one step.
type Change struct {
	Object      string `json:"object"`
	In          string `json:"in"`
	Summary     string `json:"summary"`
	Old         string `json:"old,omitempty"`
	New         string `json:"new,omitempty"`
	Destructive bool   `json:"destructive"`
	// Bookkeeping is true of the manager's own condition, which changes nothing that runs.
	Bookkeeping bool `json:"bookkeeping,omitempty"`
}

// Remark is a message about an object or a loop.
type Remark struct {
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// Of sorts a rehearsal's results by object.
func Of(r *inspect.Rehearsed) Plan {
	p := Plan{Changes: []Change{}}
	for _, step := range r.Cloud {
		if object := inspect.NameOf(step.Object); step.Unknown {
			p.Unknown = append(p.Unknown, Remark{object, step.Summary})
		} else {
			p.Changes = append(p.Changes, Change{Object: object, In: InCloud, Summary: step.Summary, Old: step.Old, New: step.New, Destructive: step.Destructive})
		}
	}
	for _, change := range r.Cluster {
		p.Changes = append(p.Changes, changesTo(change.Before, change.After)...)
	}
	slices.SortStableFunc(p.Changes, func(a, b Change) int { return cmp.Compare(a.Object, b.Object) })
	for _, remark := range r.Unsettled {
		p.Unknown = append(p.Unknown, Remark{inspect.SubjectOf(remark), remark.Err.Error()})
	}
	for _, remark := range r.Warnings {
		if said := (Remark{inspect.SubjectOf(remark), remark.Err.Error()}); remark.Reason == reasonHeld {
			p.Unknown = append(p.Unknown, said)
		} else {
			p.Warnings = append(p.Warnings, said)
		}
	}
	for _, loop := range slices.Sorted(maps.Keys(r.Skipped)) {
		if reason := r.Skipped[loop]; reason == "" {
			p.Unknown = append(p.Unknown, Remark{loop, "this loop is the vendor's own, and cannot be rehearsed"})
		} else {
			p.Skipped = append(p.Skipped, Remark{loop, reason})
		}
	}
	p.Unknown, p.Warnings, p.Skipped = tidy(p.Unknown), tidy(p.Warnings), tidy(p.Skipped)
	return p
}

// tidy never returns nil, so that the JSON always has its lists.
func tidy(remarks []Remark) []Remark {
	slices.SortFunc(remarks, func(a, b Remark) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Message, b.Message))
	})
	return append([]Remark{}, slices.Compact(remarks)...)
}

// Real leaves out the bookkeeping.
func (p Plan) Real() []Change {
	return slices.DeleteFunc(slices.Clone(p.Changes), func(c Change) bool { return c.Bookkeeping })
}
