package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// ErrLocked means that another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// TryLock locks a file, creating it if need be, until the result is closed or
// this process dies. So a lock is never stale.
func TryLock(path string) (io.Closer, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	return tryLock(file)
}

// TryLockFolder is TryLock for a folder, which must exist.
func TryLockFolder(path string) (io.Closer, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return tryLock(folder)
}

func tryLock(file *os.File) (io.Closer, error) {
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return lock{file}, nil
}

type lock struct{ file *os.File }

// Close unlocks before it closes, because a child between fork and exec shares
// the descriptor and would keep the lock alive.
func (l lock) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}
