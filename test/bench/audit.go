package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"
)

// writesBetween counts, by verb and resource, the requests in an audit log that are
// neither reads nor for a lease. The log leaves out administrators, so all
// are the contender's. A window without a lease renewal was not really observed.
func writesBetween(log io.Reader, from, to time.Time) (map[string]int, error) {
	writes, renewed := map[string]int{}, false
	for decoder := json.NewDecoder(log); ; {
		var entry struct {
			Verb                     string
			ObjectRef                struct{ Resource string }
			RequestReceivedTimestamp time.Time
		}
		// The server may be in the middle of the last line.
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		switch at := entry.RequestReceivedTimestamp; {
		case at.Before(from) || at.After(to) || slices.Contains([]string{"get", "list", "watch"}, entry.Verb):
		case entry.ObjectRef.Resource == "leases":
			renewed = true
		default:
			writes[entry.Verb+" "+entry.ObjectRef.Resource]++
		}
	}
	if !renewed {
		return nil, errors.New("the audit log shows no renewal of the lease")
	}
	return writes, nil
}

func (r *rig) writesSince(from time.Time) (map[string]int, error) {
	log, err := os.Open(r.plane.AuditLog())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return writesBetween(log, from, time.Now())
}

func (r *rig) recordWrites(writes map[string]int) {
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(writes)) {
		total += writes[kind]
		r.notes = append(r.notes, fmt.Sprintf("%d of the writes: %s", writes[kind], kind))
	}
	r.record("writes", float64(total))
}
