package manager

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/component-base/metrics/prometheus/slis"

	"github.com/tropopause/tropopause/internal/loopstatus"
)

const (
	leaderElectionCheck = "leaderElection"
	startupCheck        = "startup"
)

// check is one line of a health page. One that can fail stays on the page once it passes,
// or its gauge would keep the failure.
type check struct {
	name string
	err  error
}

func (r *runner) liveness() []check {
	var checks []check
	if r.options.generic.LeaderElection.LeaderElect {
		checks = append(checks, check{leaderElectionCheck, r.watchdog.Check(nil)})
	}
	startup := check{name: startupCheck}
	if t := r.takingOver.Load(); t != nil {
		if doing, hung := t.describe(); hung {
			startup.err = errors.New("the new leader has been " + doing)
		}
	}
	checks = append(checks, startup)
	return append(checks, r.checkLoops((*slot).live)...)
}

// readiness passes on a standby, so that a rolling update can go on.
func (r *runner) readiness(stopping <-chan struct{}) []check {
	checks := []check{{name: "shutdown"}}
	select {
	case <-stopping:
		checks[0].err = errors.New("the process is stopping")
	default:
	}
	if r.options.generic.LeaderElection.LeaderElect {
		checks = append(checks, check{leaderElectionCheck, r.clients.process.Check(leaderElectionCheck)})
	}
	startup := check{name: startupCheck}
	if r.takingOver.Load() != nil || r.settingUp.Load() {
		startup.err = errors.New("the new leader has yet to start its loops")
	}
	checks = append(checks, startup)
	return append(checks, r.checkLoops((*slot).ready)...)
}

func (r *runner) checkLoops(probe func(*slot) error) []check {
	var checks []check
	for _, s := range r.slots {
		if s.status().State != loopstatus.Skipped {
			checks = append(checks, check{s.controller.Name, probe(s)})
		}
	}
	return checks
}

// healthHandler speaks the format of the API server's health pages, with
// ?verbose, ?exclude and a path for each check. Unlike the library's, it says why
// a check fails: the reasons here name only loops, accounts and roles.
func healthHandler(page string, evaluate func() []check) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		only := strings.Trim(strings.TrimPrefix(req.URL.Path, "/"+page), "/")
		query := req.URL.Query()
		var report strings.Builder
		failed := false
		for _, c := range evaluate() {
			switch {
			case only != "" && only != c.name:
			case slices.Contains(query["exclude"], c.name):
				fmt.Fprintf(&report, "[+]%s excluded: ok\n", c.name)
			case c.err == nil:
				_ = slis.ObserveHealthcheck(req.Context(), c.name, page, slis.Success) // It never fails.
				fmt.Fprintf(&report, "[+]%s ok\n", c.name)
			default:
				_ = slis.ObserveHealthcheck(req.Context(), c.name, page, slis.Error)
				failed = true
				for reason := range strings.SplitSeq(c.err.Error(), "\n") {
					fmt.Fprintf(&report, "[-]%s failed: %s\n", c.name, reason)
				}
			}
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch {
		case only != "" && report.Len() == 0:
			http.NotFound(w, req)
		case failed:
			http.Error(w, report.String()+page+" check failed", http.StatusInternalServerError)
		case query.Has("verbose"):
			fmt.Fprintf(w, "%s%s check passed\n", report.String(), page)
		default:
			fmt.Fprint(w, "ok")
		}
	}
}
