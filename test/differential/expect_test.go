package differential

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// expectation is that so many objects match a pattern and contain these fields.
type expectation struct {
	count           int
	pattern, fields string
}

const atLeastOne = -1

func are(count int, pattern, fields string) expectation { return expectation{count, pattern, fields} }
func has(pattern, fields string) expectation            { return are(1, pattern, fields) }
func gone(pattern string) expectation                   { return are(0, pattern, "") }

// expect waits until both clusters meet the expectations and are the same. The
// expectations say how far the managers must have come, since two that have not
// begun are the same too.
func (r *run) expect(expected ...expectation) {
	r.t.Helper()
	r.expected = expected
	changes, began := [2]int{-1, -1}, time.Now()
	// A busy machine gets more time, but not a manager that writes for ever.
	for changed := began; time.Since(changed) < *patience && time.Since(began) < 4**patience; time.Sleep(20 * time.Millisecond) {
		if now := [2]int{r.clusters[0].changesTo(r.name), r.clusters[1].changesTo(r.name)}; now != changes {
			changes, changed = now, time.Now()
			if histories := r.histories(); r.unmet(histories) == nil && r.agree(histories) {
				return
			}
		}
	}
	histories := r.histories()
	if diff := r.newDifferences(r.states(histories)); len(diff) > 0 {
		r.t.Errorf("the clusters differ (-%s +%s):\n%s", r.clusters[0].manager(), r.clusters[1].manager(), strings.Join(diff, "\n"))
		r.reported = append(r.reported, diff...)
	}
	if err := r.unmet(histories); err != nil {
		r.t.Fatal(err)
	}
}

func (r *run) histories() [2]history {
	return [2]history{r.clusters[0].historyOf(r.name), r.clusters[1].historyOf(r.name)}
}

func (r *run) unmet(histories [2]history) error {
	var errs []error
	for i, c := range r.clusters {
		objects := histories[i].end()
		for ref, o := range objects {
			// A Job does not say which generation it has seen.
			if field(o, "spec.template") != nil && text(o, "kind") != "Job" && !isDeleted(o) && number(o, "status.observedGeneration") != number(o, "metadata.generation") {
				errs = append(errs, fmt.Errorf("under %s, the status of %s is out of date", c.manager(), ref))
			}
		}
		for _, e := range r.expected {
			pattern, fields, count := r.expand(c, e.pattern), r.parse(c, e.fields), 0
			for ref, o := range objects {
				if matches(pattern, ref) && contains(o, fields) {
					count++
				}
			}
			if e.count == 0 && !slices.ContainsFunc(histories[i], func(c change) bool { return matches(pattern, refOf(c.object)) }) {
				errs = append(errs, fmt.Errorf("under %s, there has never been a %s, so its absence shows nothing", c.manager(), e.pattern))
			}
			if count != e.count && (e.count != atLeastOne || count == 0) {
				errs = append(errs, fmt.Errorf("under %s, %d of %s have {%s}, want %d", c.manager(), count, e.pattern, e.fields, max(e.count, -e.count)))
			}
		}
	}
	return errors.Join(errs...)
}

func (r *run) states(histories [2]history) (first, second state) {
	return normalise(histories[0], r.clusters[0].ca), normalise(histories[1], r.clusters[1].ca)
}

// agree also notes the known differences that it had to overlook.
func (r *run) agree(histories [2]history) bool {
	first, second := r.states(histories)
	if len(r.newDifferences(first, second)) > 0 {
		return false
	}
	r.shown = append(r.shown, shownBy(r.name, first, second)...)
	return true
}

func (r *run) newDifferences(first, second state) []string {
	diff := compare(knownIn(r.name), first, second)
	return slices.DeleteFunc(diff, func(line string) bool { return slices.Contains(r.reported, line) })
}
