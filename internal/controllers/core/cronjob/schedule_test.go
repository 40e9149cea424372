package cronjob

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func instant(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		panic(err)
	}
	return t
}

func TestRunsAroundAnInstant(t *testing.T) {
	for _, c := range []struct{ name, schedule, zone, since, now, last, next string }{
		{"none yet", "0 * * * *", "UTC", "2030-01-01T00:00:00Z", "2030-01-01T00:59:59Z", "", "2030-01-01T01:00:00Z"},
		{"on the second", "0 * * * *", "UTC", "2030-01-01T00:00:00Z", "2030-01-01T01:00:00Z", "2030-01-01T01:00:00Z", "2030-01-01T02:00:00Z"},
		{"uneven gaps", "0,1 9 * * 1-5", "UTC", "2030-01-01T00:00:00Z", "2030-01-13T12:00:00Z", "2030-01-11T09:01:00Z", "2030-01-14T09:00:00Z"},
		{"a zone", "@daily", "Asia/Kathmandu", "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z", "2030-01-01T18:15:00Z", "2030-01-02T18:15:00Z"},
		{"a zone in the schedule wins", "TZ=Asia/Tokyo 0 9 * * *", "Europe/Paris", "2030-01-01T01:00:00Z", "2030-01-01T02:00:00Z", "", "2030-01-02T00:00:00Z"},
		{"an hour that is skipped", "30 2 * * *", "Europe/Paris", "2030-03-30T12:00:00Z", "2030-03-31T12:00:00Z", "", "2030-04-01T00:30:00Z"},
		{"an hour that comes twice", "30 2 * * *", "Europe/Paris", "2030-10-26T12:00:00Z", "2030-10-27T01:00:00Z", "2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"},
		{"a day with no midnight", "0 9 * * 5", "Africa/Cairo", "2030-04-19T07:00:00Z", "2030-04-26T06:00:00Z", "2030-04-26T06:00:00Z", "2030-05-03T06:00:00Z"},
		{"clocks that move by half an hour", "0 9 * * *", "Australia/Lord_Howe", "2030-10-04T22:30:00Z", "2030-10-05T12:00:00Z", "", "2030-10-05T22:00:00Z"},
		{"the last day of a leap year", "0 9 * * *", "Europe/Paris", "2040-12-31T09:00:00Z", "2040-12-31T10:00:00Z", "", "2041-01-01T08:00:00Z"},
		{"a leap day", "0 9 29 2 *", "Europe/Paris", "2032-02-29T08:00:00Z", "2032-03-01T00:00:00Z", "", "2036-02-29T08:00:00Z"},
		{"an interval", "@every 90m", "UTC", "2030-01-01T00:00:07Z", "2030-01-01T05:00:00Z", "2030-01-01T04:30:07Z", "2030-01-01T06:00:07Z"},
		{"an old interval", "@every 24h", "UTC", "1990-01-01T03:00:00Z", "2030-01-01T05:00:00Z", "2030-01-01T03:00:00Z", "2030-01-02T03:00:00Z"},
		{"a last run in the future", "@yearly", "UTC", "2040-06-01T00:00:00Z", "2030-01-01T00:00:00Z", "", "2041-01-01T00:00:00Z"},
		{"no such day", "0 0 30 2 *", "UTC", "2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z", "", ""},
		{"an empty field", ", * * * *", "UTC", "2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z", "", ""},
		{"a day that Samoa left out", "0 0 31 * *", "Pacific/Apia", "2011-12-20T00:00:00Z", "2012-01-01T00:00:00Z", "2011-12-30T10:00:00Z", "2012-01-30T10:00:00Z"},
	} {
		s, err := parseSchedule(&batchv1.CronJobSpec{Schedule: c.schedule, TimeZone: &c.zone})
		if err != nil {
			t.Fatal(err)
		}
		if last, next := s.around(instant(c.since), instant(c.now)); !last.Equal(instant(c.last)) || !next.Equal(instant(c.next)) {
			t.Errorf("%s: the runs are at %s and %s", c.name, last.UTC(), next.UTC())
		}
	}
}

func TestTheSearchFindsWhatAWalkFinds(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "field") }
		s, err := parseSchedule(&batchv1.CronJobSpec{
			Schedule: strings.Join([]string{pick("*/7", "0", "0,1,59"), pick("*", "2", "0-3", "23"), pick("*", "31", "1-7"), pick("*", "3,4,10,11"), pick("*", "0")}, " "),
			TimeZone: new(pick("UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Europe/Paris")),
		})
		if err != nil {
			t.Fatal(err)
		}
		// The clocks change in these weeks.
		since := instant(pick("2030-03-01T00:00:00Z", "2030-10-01T00:00:00Z")).Add(time.Duration(rapid.IntRange(0, 40*86400).Draw(t, "since")) * time.Second)
		now := since.Add(time.Duration(rapid.IntRange(0, 20*24).Draw(t, "hours"))*time.Hour + time.Duration(rapid.IntRange(0, 3600000).Draw(t, "ms"))*time.Millisecond)
		var want time.Time
		runs := 0
		for run := s.after(since); !run.IsZero() && !run.After(now); run = s.after(run) {
			want = run
			runs++
		}
		last, next := s.around(since, now)
		if !last.Equal(want) || !next.IsZero() && !next.After(now) || s.moreThan(manyMissed, since, now) != (runs > manyMissed) {
			t.Fatalf("of %d runs the last is at %s, but it finds %s and then %s", runs, want, last, next)
		}
	})
}

type countingSchedule struct {
	cron.Schedule
	calls int
}

func (c *countingSchedule) Next(t time.Time) time.Time {
	c.calls++
	return c.Schedule.Next(t)
}

func TestYearsOfMissedRunsCostLittle(t *testing.T) {
	times, err := cron.ParseStandard("* * * * *")
	if err != nil {
		t.Fatal(err)
	}
	counting, now := &countingSchedule{Schedule: times}, instant("2030-01-01T00:00:00Z")
	if last, _ := (schedule{times: counting}).around(time.Time{}, now); !last.Equal(now) || counting.calls > 100 {
		t.Errorf("it finds %s in %d calls", last, counting.calls)
	}
}

func TestTimeZonesNeedNoFiles(t *testing.T) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	// This process can open no file meanwhile, as if it were in an image that has none.
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	_, parseErr := parseSchedule(&batchv1.CronJobSpec{Schedule: "@daily", TimeZone: new("Asia/Kathmandu")})
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if parseErr != nil {
		t.Error(parseErr)
	}
}
