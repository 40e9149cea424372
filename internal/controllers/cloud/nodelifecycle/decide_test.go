package nodelifecycle

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestANodeIsRemovedOnlyOnProofOrCorroboratedMisses(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		e := evidence{
			deletionOff:   rapid.Bool().Draw(t, "off"),
			terminated:    rapid.Bool().Draw(t, "terminated"),
			released:      rapid.Bool().Draw(t, "released"),
			tooYoung:      rapid.Bool().Draw(t, "young"),
			trust:         rapid.SampledFrom([]trust{untested, confirmed, refuted}).Draw(t, "trust"),
			misses:        rapid.IntRange(1, 3).Draw(t, "misses"),
			sinceLastLoss: rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "since"),
		}
		corroborated := !e.tooYoung && e.misses >= 2 && (e.trust == confirmed || e.trust == untested && e.sinceLastLoss == time.Hour)
		if want := !e.deletionOff && (e.terminated || e.released || corroborated); (judge(e) == remove) != want {
			t.Fatalf("%+v gives %v", e, judge(e))
		}
	})
}

func TestMissesCountOncePerPassAndNotWhileTheCloudIsDoubted(t *testing.T) {
	a, pass := newAbsences(), time.Now()
	for i, step := range []struct {
		pass  int
		trust trust
		want  verdict
	}{{0, confirmed, countMiss}, {0, confirmed, countMiss}, {1, refuted, holdCloudDoubted}, {2, confirmed, countMiss}, {3, confirmed, remove}} {
		if got, _ := a.judge("uid", pass.Add(time.Duration(step.pass)), evidence{trust: step.trust}, false); got != step.want {
			t.Errorf("step %d gives %v, want %v", i, got, step.want)
		}
	}
}

func TestUncorroboratedDeletionsAreSpacedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, began := newAbsences(), time.Now()
		left := map[types.UID]bool{"a": true, "b": true, "c": true}
		var removals []time.Duration
		for len(left) > 0 {
			for uid := range left {
				if v, _ := a.judge(uid, time.Now(), evidence{trust: untested}, false); v == remove {
					removals = append(removals, time.Since(began))
					delete(left, uid)
				}
			}
			<-time.After(5 * time.Second)
		}
		for i, at := range removals {
			if want := time.Duration(i+1) * slowPace; at != want {
				t.Errorf("removal %d came after %s, want %s", i, at, want)
			}
		}
	})
}
