// Package inspecttest runs plan, doctor and orphans as a user does, and fails a test if one
// of them writes.
package inspecttest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspect/orphans"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/looptest"
)

// Result is how a run ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d:\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// Inspector is a cloud manager's command line, on one cluster and one cloud.
type Inspector struct {
	T   *testing.T
	Env *looptest.Env
	// Run runs the program to its end.
	Run func(stdin string, args ...string) Result
	// Flags are the daemon's. Account is the service account that it runs as.
	Flags   []string
	Account string
	// CloudWrites counts the calls so far that ask the cloud for a change.
	CloudWrites func() int
}

// Tell runs a command that may write. The arguments override the flags.
func (i *Inspector) Tell(stdin, command string, args ...string) (Result, []looptest.Request) {
	kubeconfig, requests := i.Env.Observed(i.Account)
	return i.Run(stdin, slices.Concat([]string{command, "--kubeconfig=" + kubeconfig}, i.Flags, args)...), requests()
}

// Ask runs a command that must not write. No manager may be writing to the cloud meanwhile.
func (i *Inspector) Ask(command string, args ...string) Result {
	i.T.Helper()
	before := i.CloudWrites()
	result, requests := i.Tell("", command, args...)
	for _, r := range requests {
		if r.Verb != "get" && r.Verb != "list" && !strings.HasSuffix(r.Resource, "reviews") {
			i.T.Errorf("%s made the request %s", command, r)
		}
	}
	if n := i.CloudWrites() - before; n > 0 {
		i.T.Errorf("%s made %d writes to the cloud", command, n)
	}
	return result
}

func decode[T any](t *testing.T, result Result, code int) (answer T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Code != code {
		t.Fatalf("want JSON and the exit code %d, got %v and %s", code, err, result)
	}
	return answer
}

// Plan expects an exit code.
func (i *Inspector) Plan(code int, args ...string) plan.Plan {
	i.T.Helper()
	return decode[plan.Plan](i.T, i.Ask("plan", append(args, "-o=json")...), code)
}

// Orphans returns the IDs that the command lists, each with a proof.
func (i *Inspector) Orphans(args ...string) (ids []string) {
	i.T.Helper()
	result := i.Ask("orphans", append(args, "-o=json")...)
	code := map[bool]int{true: 2}[strings.Contains(result.Stdout, `"id"`)]
	for _, orphan := range decode[orphans.Report](i.T, result, code).Orphans {
		if ids = append(ids, orphan.ID); orphan.Proof == "" {
			i.T.Errorf("%+v has no proof", orphan)
		}
	}
	return ids
}

// Doctor expects an exit code.
func (i *Inspector) Doctor(code int, args ...string) doctor.Report {
	i.T.Helper()
	return decode[doctor.Report](i.T, i.Ask("doctor", append(args, "-o=json")...), code)
}

// Names fails unless one finding has the status, the check and all of the phrases.
func (i *Inspector) Names(report doctor.Report, status doctor.Status, check string, phrases ...string) {
	i.T.Helper()
	var all []string
	for _, f := range report.Findings {
		text := strings.Join([]string{f.Subject, f.Message, f.Cause, f.Fix}, " | ")
		if f.Status == status && f.Check == check && !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(text, p) }) {
			return
		}
		all = append(all, fmt.Sprint(f.Status, " ", f.Check, ": ", text))
	}
	i.T.Errorf("no %s of %s says %q:\n%s", status, check, phrases, strings.Join(all, "\n"))
}

// Same compares two lists in any order.
func Same(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// InCloud has a line for each change to the cloud, with "!" before a destructive one.
func InCloud(p plan.Plan) (lines []string) {
	for _, c := range p.Changes {
		if c.In == plan.InCloud {
			lines = append(lines, map[bool]string{true: "! "}[c.Destructive]+c.Object+": "+c.Summary)
		}
	}
	return lines
}
