package localcloud

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// The state is a bbolt file. Its records bucket maps KIND/KEY to JSON. Its meta
// bucket holds the format's version and the sum of the records' checksums, which
// shows a lost or altered record where bbolt would not.
const (
	formatVersion = "1"

	metaBucket    = "meta"
	formatKey     = "format"
	checksumKey   = "checksum"
	recordsBucket = "records"

	identityKind = "cloud"
	instanceKind = "instance"
	balancerKind = "balancer"
	routeKind    = "route"
	diskKind     = "disk"

	// lockWait outlasts a look at the file by Connect.
	lockWait = 5 * time.Second
)

// state is the content of a state file.
type state struct {
	identity  identity
	instances map[string]cloudapi.Instance
	balancers map[string]cloudapi.Balancer
	routes    map[string]cloudapi.Route
	disks     map[string]cloudapi.Disk
}

func damaged(path string, reason any) error {
	return fmt.Errorf("the local cloud's state is damaged: %s: %v; restore the file, or delete the cluster's state folder to start afresh", path, reason)
}

func createState(path string, id identity) error {
	// A creation that was killed may have left one.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte(metaBucket))
		if err != nil {
			return err
		}
		if _, err := tx.CreateBucket([]byte(recordsBucket)); err != nil {
			return err
		}
		if err := meta.Put([]byte(formatKey), []byte(formatVersion)); err != nil {
			return err
		}
		return writeRecords(tx, map[string]any{identityKind + "/": id})
	})
	return errors.Join(err, db.Close())
}

// writeRecords stores each value under its key, and deletes those that are nil.
func writeRecords(tx *bbolt.Tx, changes map[string]any) error {
	records, sum := tx.Bucket([]byte(recordsBucket)), storedChecksum(tx)
	for name, value := range changes {
		key := []byte(name)
		if old := records.Get(key); old != nil {
			sum -= checksum(key, old)
		}
		if value == nil {
			if err := records.Delete(key); err != nil {
				return err
			}
			continue
		}
		encoded, err := json.Marshal(value)
		if err != nil {
			return err
		}
		if err := records.Put(key, encoded); err != nil {
			return err
		}
		sum += checksum(key, encoded)
	}
	return tx.Bucket([]byte(metaBucket)).Put([]byte(checksumKey), binary.BigEndian.AppendUint64(nil, sum))
}

func storedChecksum(tx *bbolt.Tx) uint64 {
	var sum [8]byte
	copy(sum[:], tx.Bucket([]byte(metaBucket)).Get([]byte(checksumKey)))
	return binary.BigEndian.Uint64(sum[:])
}

func checksum(key, value []byte) uint64 {
	hash := fnv.New64a()
	hash.Write(key)
	hash.Write(value)
	return hash.Sum64()
}

// readState reads and checks a state file without writing to it.
func readState(path string) (*state, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, damaged(path, "the file is missing")
	case err != nil:
		return nil, fmt.Errorf("opening the local cloud's state: %w", err)
	case info.Size() == 0:
		return nil, damaged(path, "the file is empty")
	}
	var saved *state
	err = survivePanic(path, func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockWait})
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return fmt.Errorf("%s is in use by a local cloud that is not answering; try again", path)
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("opening the local cloud's state: %w", err)
		case err != nil:
			return damaged(path, err)
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) (err error) {
			if tx.Size() > info.Size() {
				return damaged(path, "the file is cut short")
			}
			saved, err = readRecords(path, tx)
			return err
		})
	})
	return saved, err
}

// survivePanic runs fn. bbolt trusts the pages that it maps, and meets a bad one
// with a panic or a memory fault.
func survivePanic(path string, fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged(path, "a page is unreadable")
		}
	}()
	return fn()
}

func readRecords(path string, tx *bbolt.Tx) (*state, error) {
	meta, records := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(recordsBucket))
	if meta == nil || meta.Get([]byte(formatKey)) == nil {
		return nil, damaged(path, "it has no format version")
	}
	if format := string(meta.Get([]byte(formatKey))); format != formatVersion {
		return nil, fmt.Errorf("%s has format %.16q and this program reads format %q; use the release that wrote it", path, format, formatVersion)
	}
	if records == nil {
		return nil, damaged(path, "it has no records")
	}
	saved := &state{
		instances: map[string]cloudapi.Instance{},
		balancers: map[string]cloudapi.Balancer{},
		routes:    map[string]cloudapi.Route{},
		disks:     map[string]cloudapi.Disk{},
	}
	var sum uint64
	err := records.ForEach(func(key, value []byte) error {
		sum += checksum(key, value)
		return saved.add(string(key), value)
	})
	if err != nil || sum != storedChecksum(tx) || !saved.identity.Block.IsValid() {
		return nil, damaged(path, "a record is missing or altered")
	}
	return saved, nil
}

func (s *state) add(name string, value []byte) error {
	switch kind, key, _ := strings.Cut(name, "/"); kind {
	case identityKind:
		return json.Unmarshal(value, &s.identity)
	case instanceKind:
		return decodeInto(s.instances, key, value)
	case balancerKind:
		return decodeInto(s.balancers, key, value)
	case routeKind:
		return decodeInto(s.routes, key, value)
	case diskKind:
		return decodeInto(s.disks, key, value)
	}
	return errors.New("unknown kind of record")
}

func decodeInto[T any](rows map[string]T, key string, value []byte) error {
	var row T
	err := json.Unmarshal(value, &row)
	rows[key] = row
	return err
}
