package cronjob

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // The image has no zoneinfo files. Where there are some, they come first.

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
)

// memory is how far back a missed run is looked for, and how far ahead the next one is.
const memory = 5 * 365 * 24 * time.Hour

// schedule gives the times of a CronJob's runs. It uses the parser with which the API
// server validates schedules, so the two cannot disagree about what one means.
type schedule struct {
	times cron.Schedule
	// zone is the one that spec.timeZone names, or else UTC. Times are shown in it.
	zone *time.Location
}

// zoneError is about spec.timeZone. Any other error of parseSchedule is about spec.schedule.
type zoneError struct{ error }

// namesZone is true of a schedule that only a CronJob from before Kubernetes 1.29 can have.
func namesZone(text string) bool {
	return strings.HasPrefix(text, "TZ=") || strings.HasPrefix(text, "CRON_TZ=")
}

func parseSchedule(spec *batchv1.CronJobSpec) (s schedule, err error) {
	s.zone = time.UTC
	if spec.TimeZone != nil {
		if s.zone, err = time.LoadLocation(*spec.TimeZone); err != nil {
			return s, zoneError{fmt.Errorf("spec.timeZone is %q, which this manager does not know: use a name such as Europe/Paris", *spec.TimeZone)}
		}
	}
	if namesZone(spec.Schedule) && !strings.Contains(spec.Schedule, " ") {
		err = errors.New("it has only a time zone") // The parser would panic.
	} else {
		s.times, err = cron.ParseStandard(spec.Schedule)
	}
	if err != nil {
		return s, fmt.Errorf("spec.schedule cannot be read (%w): give five fields, such as \"30 2 * * 1\"", err)
	}
	if fields, ok := s.times.(*cron.SpecSchedule); ok && spec.TimeZone != nil && !namesZone(spec.Schedule) {
		fields.Location = s.zone
	}
	return s, nil
}

// after returns the first run after t, or the zero time if there is none. With no
// time zone given, the fields are read in the manager's own.
func (s schedule) after(t time.Time) time.Time {
	fields, ok := s.times.(*cron.SpecSchedule)
	if !ok {
		return s.times.Next(t)
	}
	// A lone comma passes for a field, and the parser would then try each minute of five years.
	if fields.Minute == 0 || fields.Hour == 0 {
		return time.Time{}
	}
	// Where the clocks change, the parser's own search can pass over a day or never end.
	// So it is given one offset at a time.
	for from := t.Truncate(time.Second).Add(time.Second); from.Sub(t) < memory; {
		steady := *fields
		var end time.Time
		steady.Location, end = offsetAt(from.In(fields.Location))
		if run := steady.Next(from.Add(-time.Second)); run.IsZero() || end.IsZero() || run.Before(end) {
			return run
		}
		from = end
	}
	return time.Time{}
}

// offsetAt returns a zone that keeps t's offset, and a later time until which that holds. Zero means for ever.
func offsetAt(t time.Time) (*time.Location, time.Time) {
	_, end := t.ZoneBounds()
	// On the last day of a leap year, the time package can give an end that has passed.
	if !end.IsZero() && !end.After(t) {
		end = t.Add(time.Hour)
	}
	return time.FixedZone(t.Zone()), end
}

// around returns the last run that is after since and not after now, and the first that is
// after both. Either may be zero. Its cost does not grow with the number of runs between.
func (s schedule) around(since, now time.Time) (last, next time.Time) {
	if oldest := now.Add(-memory); since.Before(oldest) {
		if every, ok := s.times.(cron.ConstantDelaySchedule); ok {
			// An interval counts from the run before, so only whole ones may be skipped.
			since = since.Add(oldest.Sub(since).Truncate(every.Delay))
		} else {
			since = oldest
		}
	}
	due := func(run time.Time) bool { return !run.IsZero() && !run.After(now) }
	if last = s.after(since); !due(last) {
		return time.Time{}, last
	}
	if every, ok := s.times.(cron.ConstantDelaySchedule); ok {
		last = last.Add(now.Sub(last).Truncate(every.Delay))
		return last, s.after(last)
	}
	// Last is always a run, and there is none after end that is due.
	for end := now; due(s.after(last)) && end.Sub(last) > time.Second; {
		middle := last.Add(end.Sub(last) / 2)
		if run := s.after(middle); due(run) && run.After(last) {
			last = run
		} else {
			end = middle
		}
	}
	return last, s.after(now)
}

// moreThan reports whether more than n runs are after since and not after now.
func (s schedule) moreThan(n int, since, now time.Time) bool {
	if oldest := now.Add(-memory); since.Before(oldest) {
		since = oldest
	}
	for range n + 1 {
		if since = s.after(since); since.IsZero() || since.After(now) {
			return false
		}
	}
	return true
}
