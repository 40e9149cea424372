package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// patience is how long a leader may take over an object before that counts as stuck.
const patience = 5 * time.Minute

// checkObjects joins what objects show with what the rehearsal met. A cause of the moment goes
// before one that was recorded, but only a manager can have met the refusal of a write.
func (d *doctor) checkObjects() {
	symptoms, said := d.symptoms(), d.remarks()
	names := slices.Concat(slices.Collect(maps.Keys(symptoms)), slices.Collect(maps.Keys(said)))
	slices.Sort(names)
	before := len(d.Findings)
	for _, name := range slices.Compact(names) {
		if d.asked == nil || name == inspect.NameOf(*d.asked) {
			d.diagnose(name, symptoms[name], said[name])
		}
	}
	switch o := d.objects; {
	case len(d.Findings) > before:
	case d.asked != nil:
		d.say(checkObjects, OK, inspect.NameOf(*d.asked), "it is not stuck")
	default:
		d.say(checkObjects, OK, "", "none is stuck, of %s, %s and %s", phrase.Count(len(o.nodes), "Node"), phrase.Count(len(o.services), "Service"), phrase.Count(len(o.claims), "claim"))
	}
	var unread []string
	for _, kind := range slices.Sorted(maps.Keys(d.objects.unread)) {
		if d.objects.unread[kind] != nil {
			unread = append(unread, kind+"s")
		}
	}
	if len(unread) > 0 {
		d.add(Finding{Check: checkObjects, Status: Skipped, Message: strings.Join(unread, ", ") + " could not be listed", Fix: "to see them, run this command with an administrator's kubeconfig"})
	}
	for _, loop := range slices.Sorted(maps.Keys(d.skipped())) {
		d.say(checkLoops, Skipped, loop, "%s", cmp.Or(d.skipped()[loop], "it is the vendor's own, and cannot be rehearsed"))
	}
}

// said is what the rehearsal has on one subject.
type said struct {
	failures, warnings []extension.Remark
	deleted            bool
}

func (d *doctor) remarks() map[string]said {
	all := map[string]said{}
	if d.rehearsed == nil {
		return all
	}
	note := func(subject string, change func(*said)) {
		s := all[subject]
		change(&s)
		all[subject] = s
	}
	for _, remark := range d.rehearsed.Unsettled {
		note(inspect.SubjectOf(remark), func(s *said) { s.failures = append(s.failures, remark) })
	}
	for _, remark := range d.rehearsed.Warnings {
		note(inspect.SubjectOf(remark), func(s *said) { s.warnings = append(s.warnings, remark) })
	}
	for _, change := range plan.Of(d.rehearsed).Changes {
		if change.Summary == "delete the "+kindNode {
			note(change.Object, func(s *said) { s.deleted = true })
		}
	}
	return all
}

func (d *doctor) diagnose(name string, s symptom, heard said) {
	f := Finding{Check: checkObjects, Status: Problem, Subject: name, Message: s.message}
	slices.SortFunc(heard.failures, func(a, b extension.Remark) int { return cmp.Compare(a.Loop, b.Loop) })
	missing := slices.IndexFunc(heard.failures, func(r extension.Remark) bool { return errors.Is(r.Err, upstream.InstanceNotFound) })
	failed := slices.IndexFunc(heard.failures, func(r extension.Remark) bool { return !r.Waits })
	switch {
	case heard.deleted:
		f.Status, f.Message, f.Cause = Warning, "it has no instance", "the cloud says that the instance is gone"
		f.Fix = "none: the manager deletes the Node" + d.onceLeading()
	case missing >= 0:
		f.Message, f.Cause = "it has no instance", heard.failures[missing].Err.Error()
		f.Fix = fmt.Sprintf("if the machine is gone, run: kubectl delete %s; if it runs, give its kubelet the right --provider-id; if it is not in this cloud, leave it out with --node-selector", name)
	case len(heard.failures) > 0 && failed < 0 && (s.message == "" || time.Since(s.since) < patience):
		f.Status, f.Message, f.Cause = Warning, cmp.Or(s.message, "the manager waits"), heard.failures[0].Err.Error()
	case len(heard.failures) > 0:
		f.Message, f.Cause = cmp.Or(s.message, "the manager fails on it"), heard.failures[max(failed, 0)].Err.Error()
		f.Fix = fixFor(f.Cause)
	case s.recorded != "":
		if f.Cause, f.Fix = s.recorded, fixFor(s.recorded); s.mild {
			f.Status, f.Fix = Warning, "change what the warning names, or leave it"
		}
	case s.message == "":
	case d.noLeader != "" || d.count(Problem) > 0 && d.rehearsed == nil:
		f.Cause, f.Fix = cmp.Or(d.noLeader, "the manager cannot work"), "see the checks above"
	case time.Since(s.since) < patience:
		f.Status, f.Cause = Warning, "that is since "+ago(s.since)+", and nothing has failed: the manager may still be at work"
	default:
		f.Cause = "that is since " + ago(s.since) + ", though no read of the cloud fails"
		f.Fix = "mend any problem above, check that --controllers has its loop, and read the leader's log"
	}
	if f.Message != "" {
		d.add(f)
	}
	for _, warning := range heard.warnings {
		if finding := (Finding{Check: checkObjects, Status: Warning, Subject: name, Message: warning.Err.Error()}); !slices.Contains(d.Findings, finding) {
			d.add(finding)
		}
	}
}

func (d *doctor) onceLeading() string {
	if d.noLeader == "" {
		return ""
	}
	return ", once it leads"
}

// fixFor reads the text, since a cause from a condition or an event is nothing more.
func fixFor(cause string) string {
	switch {
	case strings.Contains(cause, cloudprovider.ErrInvalidRequest.Error()):
		return "change what the cause names; the manager tries again when the object is edited"
	case strings.Contains(cause, cloudprovider.ErrExhausted.Error()):
		return "the cloud is at a limit: make room, or have the quota raised; the manager keeps trying"
	}
	return "mend what the cause names; the manager keeps trying"
}
