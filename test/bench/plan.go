package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tropopause/tropopause/internal/suggest"
)

// maxScale keeps the Services within the default range of node ports.
const maxScale = 1.25

// plan is what the flags ask for.
type plan struct {
	short      bool
	scale      float64
	runs       int
	cases      []string
	contenders []string
	manager    string
}

func parsePlan(args []string, usage io.Writer) (p plan, err error) {
	var caseNames []string
	for _, c := range allCases(plan{}) {
		caseNames = append(caseNames, c.name)
	}
	var contenderNames []string
	for _, who := range allContenders() {
		contenderNames = append(contenderNames, string(who))
	}
	fs := flag.NewFlagSet("bench", flag.ContinueOnError)
	fs.SetOutput(usage)
	fs.BoolVar(&p.short, "short", false, "Use short windows, a tenth of the counts and one run. Verdicts are then only indicative.")
	fs.Float64Var(&p.scale, "scale", 0, "Multiply the counts of Nodes, Services and Pods. The default is 1, or 0.1 with -short.")
	fs.IntVar(&p.runs, "runs", 0, "Runs of each quick case. The default is 5, or 1 with -short.")
	fs.StringVar(&p.manager, "manager", "", "Measure this cloud-controller-manager program, instead of building ours.")
	cases := fs.String("cases", strings.Join(caseNames, ","), "The cases to run.")
	contenders := fs.String("contenders", strings.Join(contenderNames, ","), "The contenders to run. A target whose baseline is left out is not judged.")
	if err := fs.Parse(args); err != nil {
		return p, err
	}
	if p.short {
		p.scale, p.runs = cmp.Or(p.scale, 0.1), cmp.Or(p.runs, 1)
	}
	p.scale, p.runs = cmp.Or(p.scale, 1), cmp.Or(p.runs, 5)
	switch {
	case fs.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q: choose cases with -cases", fs.Arg(0))
	case math.IsNaN(p.scale) || p.scale < 0 || p.scale > maxScale:
		return p, fmt.Errorf("-scale is %v: give a number above 0 and at most %v", p.scale, maxScale)
	case p.runs < 0:
		return p, fmt.Errorf("-runs is %d: give 1 or more", p.runs)
	}
	if p.cases, err = choose("-cases", *cases, caseNames); err != nil {
		return p, err
	}
	p.contenders, err = choose("-contenders", *contenders, contenderNames)
	return p, err
}

func choose(flagName, list string, known []string) ([]string, error) {
	var chosen []string
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s: unknown name %q: %s", flagName, name, suggest.Hint(name, known))
		}
		chosen = append(chosen, name)
	}
	return chosen, nil
}

// needs reports whether a chosen case measures the core manager, or else the cloud manager.
func (p plan) needs(core bool) bool {
	return slices.ContainsFunc(allCases(p), func(c benchCase) bool {
		return slices.Contains(p.cases, c.name) && slices.ContainsFunc(c.trials, func(t trial) bool { return t.core == core })
	})
}

// count scales a number of objects.
func (p plan) count(full int) int { return max(1, int(math.Round(float64(full)*p.scale))) }

// window picks the length of a wait.
func (p plan) window(full, short time.Duration) time.Duration {
	if p.short {
		return short
	}
	return full
}

// warmUp outlasts the start of the managers that wait side by side.
func (p plan) warmUp() time.Duration { return p.window(15*time.Second, 5*time.Second) }

// indicative is true if the targets were not set for this plan.
func (p plan) indicative() bool { return p.short || p.scale != 1 }
