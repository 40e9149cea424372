package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestMedianIsTheMiddle(t *testing.T) {
	for want, values := range map[float64][]float64{7: {7}, 2: {100, 1, 2}, 2.5: {3, 100, 1, 2}} {
		if got := median(values); got != want {
			t.Errorf("median(%v) = %v, want %v", values, got, want)
		}
	}
}

func TestRowJudgesOnlyWhatWasMeasured(t *testing.T) {
	r := &row{benchCase: initCase(plan{scale: 1, runs: 3})}
	r.samples.add(ours, "time", 9, 5.2, 5)
	r.samples.add(ours, "calls", 50)
	r.samples.add(floor, "time", 4)
	want := "| initialise 1000 nodes | 5.2 s, 50 cloud calls | - | - | 4 s | **missed**: 1.3x the floor (at most 1.25); " +
		"not judged: ?x tuned (at most 1); met: 50 cloud calls (at most 50) | runs: 3 (stock: 1) |\n"
	if diff := cmp.Diff(want, r.markdown()); diff != "" {
		t.Error(diff)
	}
	r.broken.Store(true)
	if got := r.markdown(); strings.Contains(got, "met:") || !strings.Contains(got, "broken") {
		t.Errorf("a broken row reads %q", got)
	}
}

func TestEachRoundHasAnotherOpener(t *testing.T) {
	var order []contender
	for _, turn := range (trial{}).interleaved(3, ours, tuned) {
		order = append(order, turn.who)
	}
	if diff := cmp.Diff([]contender{ours, tuned, tuned, ours, ours, tuned}, order); diff != "" {
		t.Error(diff)
	}
}

func TestIdleWritesLeaveOutOnlyTheLease(t *testing.T) {
	entry := func(verb, resource, second string) string {
		return `{"verb":"` + verb + `","objectRef":{"resource":"` + resource + `"},"requestReceivedTimestamp":"2026-01-01T00:00:` + second + `.000000Z"}` + "\n"
	}
	from := time.Date(2026, 1, 1, 0, 0, 10, 0, time.UTC)
	to := from.Add(10 * time.Second)
	log := entry("patch", "nodes", "09") + entry("list", "nodes", "11") + entry("patch", "nodes", "12") +
		entry("create", "events", "13") + entry("delete", "nodes", "21")
	want := map[string]int{"patch nodes": 1, "create events": 1}
	if got, err := writesBetween(strings.NewReader(log+entry("update", "leases", "14")+`{"verb":`), from, to); !cmp.Equal(got, want) || err != nil {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	if _, err := writesBetween(strings.NewReader(log), from, to); err == nil {
		t.Error("a log without a lease renewal was believed")
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for arg, want := range map[string]string{
		"-cases=idle,inti": `-cases: unknown name "inti"`,
		"-contenders=":     "-contenders",
		"-scale=2":         "-scale",
		"-scale=NaN":       "-scale",
		"-runs=-1":         "-runs",
		"idle":             "unexpected argument",
	} {
		if _, err := parsePlan([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", arg, err, want)
		}
	}
}
