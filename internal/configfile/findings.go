package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// MaxFindings keeps a file that is no configuration at all from filling the log.
const MaxFindings = 100

// Findings are a file's mistakes and warnings. None may repeat a value, which could be a
// secret. Line 0 is for one that has no place in the file.
type Findings struct{ mistakes, warnings notes }

// Fail records a mistake.
func (f *Findings) Fail(line int, format string, args ...any) { f.mistakes.add(line, format, args) }

// Warn records something that is ignored.
func (f *Findings) Warn(line int, format string, args ...any) { f.warnings.add(line, format, args) }

// FailIf records a bad value. Where it would do no harm the official managers start, and
// so it is only a warning.
func (f *Findings) FailIf(harmful bool, line int, format string, args ...any) {
	if harmful {
		f.Fail(line, format, args...)
	} else {
		f.Warn(line, format+" (the value is ignored)", args...)
	}
}

// Warnings are in the order of the file.
func (f *Findings) Warnings() []string { return f.warnings.texts("warnings") }

// Err joins the mistakes, in the order of the file.
func (f *Findings) Err() error {
	var all []error
	for _, text := range f.mistakes.texts("mistakes") {
		all = append(all, errors.New(text))
	}
	return errors.Join(all...)
}

type note struct {
	line int
	text string
}

type notes struct {
	kept    []note
	dropped int
}

func (n *notes) add(line int, format string, args []any) {
	if len(n.kept) == MaxFindings {
		n.dropped++
		return
	}
	n.kept = append(n.kept, note{line, fmt.Sprintf(format, args...)})
}

func (n *notes) texts(plural string) []string {
	slices.SortStableFunc(n.kept, func(a, b note) int { return cmp.Compare(a.line, b.line) })
	var texts []string
	for _, note := range n.kept {
		if note.line > 0 {
			note.text = fmt.Sprintf("line %d: %s", note.line, note.text)
		}
		texts = append(texts, note.text)
	}
	if n.dropped > 0 {
		texts = append(texts, fmt.Sprintf("and %d more %s", n.dropped, plural))
	}
	return texts
}
