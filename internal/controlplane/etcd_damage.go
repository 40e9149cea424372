package controlplane

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap/zapcore"
)

// ErrDamaged means that etcd cannot start from the data that the folder holds.
var ErrDamaged = errors.New("etcd's data is damaged")

// fatalHook turns the panic or silent exit with which etcd meets bad data into an error.
type fatalHook chan string

// OnWrite must not return, since etcd would go on as if all were well.
func (h fatalHook) OnWrite(entry *zapcore.CheckedEntry, _ []zapcore.Field) {
	select {
	case h <- entry.Message:
		select {}
	case <-time.After(time.Second):
		panic("etcd: " + entry.Message)
	}
}

func (h fatalHook) start(config *embed.Config) (*embed.Etcd, error) {
	if err := checkLength(datadir.ToBackendFileName(config.Dir)); err != nil {
		return nil, fmt.Errorf("%w in %s: %w", ErrDamaged, config.Dir, err)
	}
	var server *embed.Etcd
	started := make(chan error, 1)
	go func() {
		var err error
		server, err = embed.StartEtcd(config)
		started <- err
	}()
	select {
	case err := <-started:
		return server, err
	case message := <-h:
		return nil, fmt.Errorf("%w in %s: %s", ErrDamaged, config.Dir, message)
	}
}

// checkLength catches a file that is cut short, whose missing pages would crash the process.
func checkLength(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	} else if err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("the database file is cut short")
		}
		return nil
	})
}
