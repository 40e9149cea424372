package conformance

import (
	"slices"
	"strings"
)

// snapshot is the cloud's Contents, sorted.
type snapshot []string

func (s *scene) snapshot() snapshot { return slices.Sorted(slices.Values(s.Contents())) }

// diff shows the first lines that a later snapshot has lost or gained. It is empty if there are none.
func (before snapshot) diff(after snapshot) string {
	const most = 20
	var lines []string
	for len(before)+len(after) > 0 {
		switch {
		case len(after) == 0 || len(before) > 0 && before[0] < after[0]:
			lines, before = append(lines, "\n  - "+before[0]), before[1:]
		case len(before) == 0 || after[0] < before[0]:
			lines, after = append(lines, "\n  + "+after[0]), after[1:]
		default:
			before, after = before[1:], after[1:]
		}
	}
	if len(lines) > most {
		lines = append(lines[:most], "\n  and more")
	}
	return strings.Join(lines, "")
}

// mustHold fails, with the complaint and the difference, unless the cloud is as it was.
func (s *scene) mustHold(before snapshot, complaint string) {
	if diff := before.diff(s.snapshot()); diff != "" {
		failf("%s:%s", complaint, diff)
	}
}

// mustLeave fails if do changes the cloud.
func (s *scene) mustLeave(what string, do func()) {
	before := s.snapshot()
	do()
	s.mustHold(before, what+" changed the cloud")
}

// changedBy reports whether do changes the cloud.
func (s *scene) changedBy(do func()) bool {
	before := s.snapshot()
	do()
	return !slices.Equal(before, s.snapshot())
}
