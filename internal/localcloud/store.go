package localcloud

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"go.etcd.io/bbolt"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// store writes changed records to the state file. An operation stages its
// changes and seals them, so that they reach the disk in one transaction.
type store struct {
	path string
	// staged belongs to the operation that holds the cloud's lock.
	staged map[string]any

	sealedMu sync.Mutex
	sealed   map[string]any

	flushMu sync.Mutex
	db      *bbolt.DB
	// file is the state file as the last commit left it.
	file os.FileInfo
	// unwritten outlives a failed commit, for the next to try again.
	unwritten map[string]any
}

func openStore(path string) (*store, *state, error) {
	saved, err := readState(path)
	if err != nil {
		return nil, nil, err
	}
	s := &store{path: path, staged: map[string]any{}, sealed: map[string]any{}, unwritten: map[string]any{}}
	err = survivePanic(path, func() (err error) {
		if s.file, err = os.Stat(path); err == nil {
			s.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
		}
		if err != nil {
			return fmt.Errorf("opening %s: %w", path, err)
		}
		return nil
	})
	return s, saved, err
}

func (s *store) seal() {
	s.sealedMu.Lock()
	defer s.sealedMu.Unlock()
	maps.Copy(s.sealed, s.staged)
	clear(s.staged)
}

// flush returns once all that was sealed before the call is on disk.
func (s *store) flush() error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.sealedMu.Lock()
	maps.Copy(s.unwritten, s.sealed)
	clear(s.sealed)
	s.sealedMu.Unlock()

	// A write to a deleted file would be lost, and one to a shortened file would
	// fault, since the file is mapped.
	if now, err := os.Stat(s.path); err != nil || !os.SameFile(now, s.file) || now.Size() < s.file.Size() {
		return damaged(s.path, "the file was removed or cut short while in use")
	}
	if len(s.unwritten) == 0 {
		return nil
	}
	if err := s.db.Update(func(tx *bbolt.Tx) error { return writeRecords(tx, s.unwritten) }); err != nil {
		return fmt.Errorf("writing %s: %w", s.path, err)
	}
	clear(s.unwritten)
	if now, err := os.Stat(s.path); err == nil && os.SameFile(now, s.file) {
		s.file = now
	}
	return nil
}

func (s *store) Close() error {
	return errors.Join(s.flush(), s.db.Close())
}

// table holds the resources of one kind, in the order of their keys.
type table[T any] struct {
	store *store
	kind  string
	rows  map[string]T
	keys  []string
}

func newTable[T any](store *store, kind string, rows map[string]T) *table[T] {
	return &table[T]{store: store, kind: kind, rows: rows, keys: slices.Sorted(maps.Keys(rows))}
}

func (t *table[T]) get(key string) (T, error) {
	row, ok := t.rows[key]
	if !ok {
		return row, notFound(t.kind, key)
	}
	return row, nil
}

func notFound(kind, key string) error {
	return cloudapi.Errorf(cloudapi.NotFound, "the cloud has no %s %q", kind, key)
}

func (t *table[T]) put(key string, row T) {
	if i, found := slices.BinarySearch(t.keys, key); !found {
		t.keys = slices.Insert(t.keys, i, key)
	}
	t.rows[key] = row
	t.store.staged[t.kind+"/"+key] = row
}

func (t *table[T]) delete(key string) {
	if i, found := slices.BinarySearch(t.keys, key); found {
		t.keys = slices.Delete(t.keys, i, i+1)
	}
	delete(t.rows, key)
	t.store.staged[t.kind+"/"+key] = nil
}

// page returns the rows that follow a key, so a row that exists throughout a
// listing appears exactly once.
func (t *table[T]) page(request cloudapi.PageRequest) (cloudapi.Page[T], error) {
	first, found := slices.BinarySearch(t.keys, request.After)
	if found {
		first++
	}
	end := min(first+cloudapi.PageSize, len(t.keys))
	page := cloudapi.Page[T]{Items: make([]T, 0, end-first)}
	for _, key := range t.keys[first:end] {
		page.Items = append(page.Items, t.rows[key])
	}
	if end < len(t.keys) {
		page.Next = t.keys[end-1]
	}
	return page, nil
}
