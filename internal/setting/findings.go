// Package setting has the types that providers declare their Service annotations with, and
// words what is wrong with a value in one way for all clouds.
package setting

import (
	"fmt"
	"path"
	"strconv"
)

// ApplyAll is the annotation that lets an adopted balancer take the settings that the
// official provider ignored or read differently.
const ApplyAll = "tropopause.dev/apply-all-settings"

// LongestValue is well above fifty tags of the greatest size.
const LongestValue = 32 << 10

// Severity says which of the Findings a fault goes to.
type Severity int

// The severities, mildest first.
const (
	Warning Severity = iota
	Doubt
	Failure
)

// Findings are all that is wrong with a Service.
type Findings struct {
	// Errors forbid any change to the balancer.
	Errors []string
	// Doubts forbid making a balancer. For one that exists they are warnings, since the
	// official provider let them pass.
	Doubts   []string
	Warnings []string
}

// Report adds a finding.
func (f *Findings) Report(s Severity, format string, args ...any) {
	findings := map[Severity]*[]string{Warning: &f.Warnings, Doubt: &f.Doubts, Failure: &f.Errors}[s]
	*findings = append(*findings, fmt.Sprintf(format, args...))
}

// Read gives an annotation's text to its type, and reports any fault.
func (f *Findings) Read(key, text string, t Type) {
	if len(text) > LongestValue {
		f.Report(Failure, "%s is longer than the limit of %d bytes", key, LongestValue)
	} else if fault := t.Read(text); fault != nil {
		f.Report(fault.Severity, "%s is %s: %s", key, Quote(text), fault.Text)
	}
}

// CheckOwnKey warns if an unknown key is a slip away from one of Tropopause's own.
func (f *Findings) CheckOwnKey(key string, own ...string) {
	for _, meant := range own {
		if key != meant && Near(path.Base(key), path.Base(meant)) {
			f.Report(Warning, "unknown annotation %s: did you mean %s?", key, meant)
		}
	}
}

// Quote keeps a user's text short and on one line.
func Quote(text string) string {
	const longest = 80
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "..."
	}
	return strconv.Quote(text)
}
