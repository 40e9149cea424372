package manager

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestChoose(t *testing.T) {
	m := &Manager{
		Controllers:      []Controller{{Name: "red-controller", Aliases: []string{"red"}}, {Name: "blue-controller"}, {Name: "rare", OffByDefault: true}},
		StockControllers: []StockController{{Name: "red-controller", Default: true}, {Name: "stock-only", Aliases: []string{"theirs"}}},
	}
	for list, want := range map[string]string{
		"*":                   "[red-controller blue-controller] [] <nil>",
		"*,rare,stock-only":   "[red-controller blue-controller rare] [stock-only] <nil>",
		"theirs":              "[] [stock-only] <nil>",
		"-theirs,stock-only":  "[] [] <nil>",
		"*,-red,-stock-only":  "[blue-controller] [] <nil>",
		"-red-controller,red": "[] [] <nil>",
		"red, -red,*":         "[red-controller blue-controller] [] <nil>",
		"-bleu-controller":    `[] [] --controllers: unknown controller "bleu-controller": did you mean "blue-controller"?`,
		"-*":                  `[] [] --controllers: unknown controller "*": use one of: red-controller, blue-controller, rare`,
	} {
		wanted, uncovered, err := choose(m, strings.Split(list, ","))
		var names []string
		for _, c := range wanted {
			names = append(names, c.Name)
		}
		if got := fmt.Sprint(names, uncovered, err); got != want {
			t.Errorf("%s gives %s, want %s", list, got, want)
		}
	}
}

func TestTheFirstMentionOfAControllerWins(t *testing.T) {
	m := &Manager{Controllers: []Controller{{Name: "a", Aliases: []string{"alias"}}, {Name: "b"}}}
	proptest.Check(t, func(t *rapid.T) {
		list := rapid.SliceOf(rapid.SampledFrom([]string{"*", "a", "-a", "alias", "-alias", "b", "-b"})).Draw(t, "list")
		want := slices.Contains(list, "*")
		if first := slices.IndexFunc(list, func(item string) bool { return strings.Contains(item, "a") }); first >= 0 {
			want = list[first][0] != '-'
		}
		if wanted, _, err := choose(m, list); err != nil || slices.Contains(wanted, &m.Controllers[0]) != want {
			t.Fatalf("%v gives %v, %v", list, wanted, err)
		}
	})
}

func TestTheDefaultMigrationFindsControllersByTheirAccounts(t *testing.T) {
	o := newOptions(&Manager{Name: "m", Controllers: []Controller{{Name: "node-route-controller", Account: "route-controller"}, {Name: "other"}}})
	o.generic.LeaderMigration.Enabled = true
	s, err := o.selectControllers()
	if err != nil || s.migrationLease != "cloud-provider-extraction-migration" || !s.slots[0].migrated || s.slots[1].migrated {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAManagerWithNoMigratedLoopLeavesTheMigrationLeaseAlone(t *testing.T) {
	o := newOptions(&Manager{Name: "m", Controllers: []Controller{{Name: "other"}}})
	o.generic.LeaderMigration.Enabled = true
	if s, err := o.selectControllers(); err != nil || s.migrationLease != "" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAMigrationFilesMistakeIsNamed(t *testing.T) {
	const head = "apiVersion: controllermanager.config.k8s.io/v1beta1\nkind: LeaderMigrationConfiguration\n"
	for text, want := range map[string]string{
		head + "leaderName: a\nresourceLock: leases":         "<nil>",
		head + "leaderName: two words":                       "cannot name a lease",
		head + "leadrName: a":                                `"leaderName"`,
		head + "leaderName: a\nresourceLock: endpoints":      "use leases",
		head + "leaderName: a\ncontrollerLeaders: [name: x]": "controllerLeaders[0].component",
		"": "apiVersion",
	} {
		if _, err := parseMigration([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

type causeless struct{ error }

func (causeless) Unwrap() []error { return nil }

func TestAResultSetsTheRetry(t *testing.T) {
	w := &Worker[string]{spec: WorkerSpec[string]{MinBackoff: time.Second, MaxBackoff: time.Minute}}
	failure, conflict := errors.New("failure"), apierrors.NewConflict(v1.Resource("nodes"), "a", nil)
	for _, c := range []struct {
		err      error
		failures int
		result   string
		delay    time.Duration
		warnings int
	}{
		{failure, 0, "error", time.Second, 0},
		{Warn(&v1.Node{}, "R", failure), 3, "error", 8 * time.Second, 1},
		{causeless{failure}, 0, "error", time.Second, 0},
		{failure, 1000, "error", time.Minute, 0},
		{Stuck(Warn(&v1.Node{}, "R", failure)), 0, "stuck", time.Minute, 1},
		{fmt.Errorf("wrapped: %w", Wait(time.Hour, "later")), 5, "wait", time.Hour, 0},
		{Warn(&v1.Node{}, "R", fmt.Errorf("wrapped: %w", conflict)), 5, "conflict", quickRetry, 0},
		{errors.Join(Stuck(failure), Wait(3*time.Second, "later")), 0, "stuck", 3 * time.Second, 0},
		{errors.Join(failure, Wait(0, "at once")), 5, "error", time.Second, 0},
		{errors.Join(failure, Wait(3*time.Second, "later")), 5, "error", 3 * time.Second, 0},
		{Warn(&v1.Node{}, "R", errors.Join(conflict, failure)), 0, "error", quickRetry, 1},
	} {
		var result outcome
		result.add(c.err)
		_, delay := w.plan(result, setback{failures: c.failures})
		if result.String() != c.result || delay < c.delay || delay > c.delay*11/10 || len(result.warnings) != c.warnings {
			t.Errorf("%v gives %s after %s with %d warnings, want %+v", c.err, &result, delay, len(result.warnings), c)
		}
	}
}

func TestUrgentWorkGoesFirstAndAlwaysFindsAWorker(t *testing.T) {
	l := newLanes[int](4)
	for key := range 6 {
		l.Push(key)
	}
	l.markUrgent(5)
	l.Touch(5)
	var order []int
	for l.Len() > 0 {
		order = append(order, l.Pop())
	}
	l.markUrgent(9)
	l.Push(9)
	order = append(order, l.Pop())
	l.done(0)
	if order = append(order, l.Pop()); !slices.Equal(order, []int{5, 0, 1, 2, 9, 3}) || l.Len() != 0 {
		t.Errorf("the order is %v, with %d left", order, l.Len())
	}
}

func TestBackgroundWorkIsNotStarved(t *testing.T) {
	l := newLanes[int](1)
	l.Push(-1)
	for key := range backgroundShare {
		l.markUrgent(key)
		l.Push(key)
		if l.Pop() == -1 {
			return
		}
	}
	t.Error("the background key never had its turn")
}

func TestANegativeResyncPeriodIsRefused(t *testing.T) {
	o := newOptions(&Manager{Name: "m"})
	o.generic.MinResyncPeriod.Duration = -time.Hour
	if err := o.validate(); !strings.Contains(fmt.Sprint(err), "--min-resync-period is -1h") {
		t.Errorf("got %v", err)
	}
}

func TestAServersWarningIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	w := newWarnings{next: rest.NewWarningWriter(&log, rest.WarningWriterOptions{}), seen: lru.New(8)}
	for _, text := range []string{"old", "old", "odd", "old"} {
		w.HandleWarningHeader(299, "", text)
	}
	if got := log.String(); got != "Warning: old\nWarning: odd\n" {
		t.Errorf("logged %q", got)
	}
}
