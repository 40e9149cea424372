package arm

import (
	"slices"
	"time"
)

// A lone change is written at once. While changes keep coming, each write waits twice as
// long as the last for company: until none has come for a quiet spell, or up to a limit.
const (
	firstQuiet, longestQuiet = 100 * time.Millisecond, time.Second
	firstLimit, longestLimit = time.Second, 10 * time.Second
	// burstEnds is the time after a write from which a change counts as lone again.
	burstEnds = 3 * time.Second
)

// burst paces the writes to one resource. Rounds are serial, so it needs no lock.
type burst struct {
	writes    int
	lastWrite time.Time
	// lastAlone is the owner that had the last write to itself, if one did.
	lastAlone string
}

func (b *burst) wrote(owners []string, now time.Time) {
	if b.followsItself(owners) {
		b.writes = 0
	}
	b.writes, b.lastWrite, b.lastAlone = b.writes+1, now, ""
	if len(owners) == 1 {
		b.lastAlone = owners[0]
	}
}

func (b *burst) followsItself(owners []string) bool {
	return b.lastAlone != "" && slices.Equal(owners, []string{b.lastAlone})
}

func (b *burst) gather(waiting func() (owners []string)) {
	if time.Since(b.lastWrite) > burstEnds {
		b.writes = 0
	}
	owners := waiting()
	if b.writes == 0 || b.followsItself(owners) {
		return
	}
	doublings := min(b.writes-1, 4)
	quiet, limit := min(firstQuiet<<doublings, longestQuiet), time.Now().Add(min(firstLimit<<doublings, longestLimit))
	for before, now := -1, len(owners); now > before && time.Now().Before(limit); before, now = now, len(waiting()) {
		time.Sleep(quiet)
	}
}
