package arm

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// editing runs a test on a fake clock, with an editor of an empty table.
func editing(t *testing.T, test func(t *testing.T, s *oneTable, edit func(name string, port int) error)) {
	synctest.Test(t, func(t *testing.T) {
		s := &oneTable{state: "Succeeded"}
		editor := NewEditor[table](clientOf(s.serve), tableID, nil)
		test(t, s, func(name string, port int) error {
			_, err := editor.Edit(t.Context(), name, func(draft *table) (bool, error) {
				if changed := set(draft, name, port); port >= 0 {
					return changed, nil
				}
				return false, errors.New("failed half way")
			})
			return err
		})
	})
}

func TestABurstCostsFewWritesAtAnyPace(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Millisecond, 10 * time.Millisecond, 40 * time.Millisecond} {
		editing(t, func(t *testing.T, s *oneTable, edit func(string, int) error) {
			var group sync.WaitGroup
			for i := range 300 {
				group.Go(func() { must(0, edit(fmt.Sprint(i), 1)) })
				time.Sleep(gap)
			}
			if group.Wait(); len(s.names()) != 300 || s.writes > 5 {
				t.Errorf("%s apart: %d entries in %d writes", gap, len(s.names()), s.writes)
			}
		})
	}
}

func TestALoneChangeWaitsForNoCompanyAndNoChangeWritesNothing(t *testing.T) {
	editing(t, func(t *testing.T, s *oneTable, edit func(string, int) error) {
		began := time.Now()
		for _, port := range []int{1, 2, 2} {
			must(0, edit("a", port))
		}
		if took := time.Since(began); took >= firstQuiet || s.writes != 2 {
			t.Errorf("%d writes in %s of a fake clock", s.writes, took)
		}
	})
}

func TestOneBadChangeFailsNoOtherAndLeavesNothing(t *testing.T) {
	for _, badPort := range []int{refusedPort, latePort, -1} {
		editing(t, func(t *testing.T, s *oneTable, edit func(string, int) error) {
			must(0, edit("settled", 1))
			var group sync.WaitGroup
			for _, name := range []string{"a", "b", "bad", "c", "d", "settled"} {
				group.Go(func() {
					port := map[bool]int{true: badPort, false: 1}[name == "bad"]
					if err := edit(name, port); (err != nil) != (name == "bad") {
						t.Errorf("beside port %d, %s gives %v", badPort, name, err)
					}
				})
				synctest.Wait()
			}
			if group.Wait(); !slices.Equal(s.names(), []string{"a", "b", "c", "d", "settled"}) || s.state != "Succeeded" {
				t.Errorf("beside port %d, the table is %s with %v", badPort, s.state, s.names())
			}
		})
	}
}

func TestAnotherToolsWriteSurvivesAndIsWaitedFor(t *testing.T) {
	editing(t, func(t *testing.T, s *oneTable, edit func(string, int) error) {
		s.beforeWrite = func(s *oneTable) {
			set(&s.table, "theirs", 1)
			s.version++
			s.updatingTill = time.Now().Add(time.Minute)
		}
		if err := edit("ours", 1); err != nil || !slices.Equal(s.names(), []string{"ours", "theirs"}) || s.writes != 2 {
			t.Errorf("%v in %d writes: %v", s.names(), s.writes, err)
		}
	})
}

func TestAFailedResourceIsWrittenThoughNothingChanges(t *testing.T) {
	editing(t, func(t *testing.T, s *oneTable, edit func(string, int) error) {
		s.state = "Failed"
		if err := edit("absent", 0); err != nil || s.state != "Succeeded" {
			t.Errorf("the table is %s: %v", s.state, err)
		}
	})
}
