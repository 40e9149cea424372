package cronjob

import (
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
)

// named reports whether the fields name the minute that the clock shows at t.
func named(fields *cron.SpecSchedule, t time.Time) bool {
	const star = 63
	t = t.In(fields.Location)
	has := func(field uint64, bit int) bool { return field>>bit&1 == 1 }
	date, weekday := has(fields.Dom, t.Day()), has(fields.Dow, int(t.Weekday()))
	day := date && weekday || (date || weekday) && !has(fields.Dom|fields.Dow, star)
	return day && has(fields.Month, int(t.Month())) && has(fields.Hour, t.Hour()) && has(fields.Minute, t.Minute())
}

// FuzzSchedule compares the runs with those that a look at the clock each minute finds.
func FuzzSchedule(f *testing.F) {
	const day = 24 * 60 * 60
	epoch := instant("2030-01-01T00:00:00Z")
	for _, text := range []string{
		"* * * * *", "0 9 * * 5", "30 2 * * *", "0 0 1,15 * 0", "*/7 0-3 ? jan-oct *", "0 0 30 2 *", "@weekly", "CRON_TZ=Asia/Beirut 0 9 * * 0",
		"", ", , * * *", "0 0 * , *", "TZ=", "CRON_TZ=UTC", "9999999999999999999/- * * * *", "@every 90m", "@every -1s", "@every 2562047h",
	} {
		for zone, days := range map[string]uint32{"UTC": 0, "Africa/Cairo": 113, "America/Santiago": 248, "Australia/Lord_Howe": 276, "Europe/Paris": 297, "../x": 0} {
			f.Add(text, zone, days*day, uint32(3*day))
		}
	}
	f.Fuzz(func(t *testing.T, text, zone string, start, length uint32) {
		s, err := parseSchedule(&batchv1.CronJobSpec{Schedule: text, TimeZone: &zone})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "spec.schedule ") && !strings.HasPrefix(err.Error(), "spec.timeZone ") {
				t.Fatalf("the error names no field: %v", err)
			}
			return
		}
		since := epoch.Add(time.Duration(start) * time.Second)
		now := since.Add(time.Duration(length%(10*day)) * time.Second)
		last, next := s.around(since, now)
		var want time.Time
		switch times := s.times.(type) {
		case cron.ConstantDelaySchedule:
			if runs := now.Sub(since) / times.Delay; runs > 0 {
				want = since.Add(time.Duration(int64(runs) * int64(times.Delay)))
			}
		case *cron.SpecSchedule:
			for minute := now.Truncate(time.Minute); minute.After(since) && want.IsZero(); minute = minute.Add(-time.Minute) {
				if named(times, minute) {
					want = minute
				}
			}
			if !next.IsZero() && !named(times, next) {
				t.Fatalf("the schedule does not name %s", next)
			}
		}
		if !last.Equal(want) || !next.IsZero() && !next.After(now) {
			t.Fatalf("from %s to %s the last run is at %s, but it finds %s and then %s", since, now, want, last, next)
		}
	})
}
