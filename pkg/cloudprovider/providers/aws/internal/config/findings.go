package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// maxFindings keeps a file that is no configuration at all from filling the log.
const maxFindings = 100

// findings are a file's mistakes and warnings. None repeats a value, which may be a secret.
type findings struct{ mistakes, warnings notes }

func (f *findings) fail(line int, format string, args ...any) { f.mistakes.add(line, format, args) }
func (f *findings) warn(line int, format string, args ...any) { f.warnings.add(line, format, args) }

// failIf reports a bad value. Where it would do no harm the official manager starts, and
// so it is only a warning.
func (f *findings) failIf(harmful bool, line int, format string, args ...any) {
	if harmful {
		f.fail(line, format, args...)
	} else {
		f.warn(line, format+" (the value is ignored)", args...)
	}
}

func (f *findings) err() error {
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
	if len(n.kept) == maxFindings {
		n.dropped++
		return
	}
	n.kept = append(n.kept, note{line, fmt.Sprintf(format, args...)})
}

// texts are in the order of the file.
func (n *notes) texts(plural string) []string {
	slices.SortStableFunc(n.kept, func(a, b note) int { return cmp.Compare(a.line, b.line) })
	var texts []string
	for _, note := range n.kept {
		texts = append(texts, fmt.Sprintf("line %d: %s", note.line, note.text))
	}
	if n.dropped > 0 {
		texts = append(texts, fmt.Sprintf("and %d more %s", n.dropped, plural))
	}
	return texts
}
