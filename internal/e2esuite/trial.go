package e2esuite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = time.Second
	// reminderPeriod is how often a long wait says what it is waiting for.
	reminderPeriod = 30 * time.Second
)

// trial is one check while it runs.
type trial struct {
	*suite
	check check
	steps []string
}

// breach is an observation that no further waiting can undo.
type breach struct{ error }

func breachf(format string, args ...any) error { return breach{fmt.Errorf(format, args...)} }

func breached(err error) bool {
	_, is := errors.AsType[breach](err)
	return is
}

func (t *trial) say(format string, args ...any) {
	step := oneLine(fmt.Sprintf(format, args...))
	t.steps = append(t.steps, step)
	t.out.say("%s:   %s", t.check.name, step)
}

func (t *trial) slug() string { return strings.ReplaceAll(t.check.name, "/", "-") }

func (t *trial) labels() labels.Set { return labels.Set{runLabel: t.id, checkLabel: t.slug()} }

func (t *trial) namespace() string { return namespaceOf(t.id) }

// meta names and labels an object of this check.
func (t *trial) meta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: t.slug() + suffix, Labels: t.labels()}
}

// await repeats look, which says what is missing, until it returns nil or a breach.
func (t *trial) await(ctx context.Context, what string, look func() error) error {
	t.say("waiting until %s", what)
	err := poll(ctx, t.timeout, look, func(missing error) { t.say("still waiting: %v", missing) })
	if err == nil || breached(err) {
		return err
	}
	return fmt.Errorf("waited %s until %s, but %w%s", t.timeout, what, err, t.lastWarning(ctx))
}

// hold repeats look for a time, and fails on a breach. Another error, such as a lost
// request, proves nothing either way, so the time ends only with a look that succeeds.
func (t *trial) hold(ctx context.Context, period time.Duration, what string, look func() error) error {
	if period > 0 {
		t.say("watching for %s that %s", period.Round(time.Second), what)
	}
	end := time.Now().Add(period)
	return poll(ctx, period+t.timeout, func() error {
		late := time.Now().After(end)
		if err := look(); err != nil || late {
			return err
		}
		return fmt.Errorf("%s to go", time.Until(end).Round(time.Second))
	}, func(missing error) { t.say("still watching: %v", missing) })
}

// poll returns the last answer of look.
func poll(ctx context.Context, timeout time.Duration, look func() error, remind func(error)) error {
	end, reminded := time.Now().Add(timeout), time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := look()
		if err == nil || breached(err) || time.Now().After(end) {
			return err
		}
		if time.Since(reminded) >= reminderPeriod {
			remind(err)
			reminded = time.Now()
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// lastWarning quotes the latest Warning about the check's objects, which tends to name the cause.
func (t *trial) lastWarning(ctx context.Context) string {
	list, err := t.client.CoreV1().Events(t.namespace()).List(ctx, metav1.ListOptions{FieldSelector: "type=" + v1.EventTypeWarning})
	if err != nil {
		return ""
	}
	events := slices.DeleteFunc(list.Items, func(e v1.Event) bool { return !strings.HasPrefix(e.InvolvedObject.Name, t.slug()) })
	if len(events) == 0 {
		return ""
	}
	last := slices.MaxFunc(events, func(a, b v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return fmt.Sprintf(" (the last Warning is %s on %s %s: %s)", last.Reason, last.InvolvedObject.Kind, last.InvolvedObject.Name, last.Message)
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// create is not cut short by an interrupt, or the object might appear after the clean-up.
func create[T any](ctx context.Context, client creator[T], object T) (T, error) {
	if err := ctx.Err(); err != nil {
		return object, err
	}
	return client.Create(context.WithoutCancel(ctx), object, metav1.CreateOptions{})
}

// firstFew joins what is wrong with many objects into a message of bounded length.
func firstFew(problems []string) error {
	const shown = 5
	switch {
	case len(problems) == 0:
		return nil
	case len(problems) > shown:
		problems = append(problems[:shown:shown], fmt.Sprintf("and %d more", len(problems)-shown))
	}
	return errors.New(strings.Join(problems, "; "))
}
