package localcloud

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// The contents of a cloud's folder.
const (
	stateFile         = "state.db"
	socketFile        = "cloud.sock"
	providerTokenFile = "provider.token"
	adminTokenFile    = "admin.token"
	disksFolder       = "disks"
	guestsFolder      = "guests"
)

func checkPlatform() error {
	if runtime.GOOS != "linux" {
		return errors.New("the local cloud runs only on Linux, where all of 127.0.0.0/8 is loopback")
	}
	return nil
}

func endpoint(dir, tokenFile string) cloudapi.Endpoint {
	return cloudapi.Endpoint{Socket: filepath.Join(dir, socketFile), TokenFile: filepath.Join(dir, tokenFile)}
}

// Connect returns an administrator's client for the cloud that another process
// runs in dir. If none does, the error says whether the state there is sound.
func Connect(ctx context.Context, dir string) (*cloudapi.Client, error) {
	at := endpoint(dir, adminTokenFile)
	conn, err := cloudapi.Dial(ctx, at.Socket)
	if err == nil {
		return cloudapi.NewClient(at), conn.Close()
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("connecting to the local cloud in %s: %w", dir, err)
	}
	if hasFiles(dir) {
		if _, err := readState(filepath.Join(dir, stateFile)); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("no cluster is running in %s; start one with local-cluster", dir)
}

func hasFiles(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}

// createFolder builds a cloud's folder beside dir and renames it into place. It
// returns the folder's lock.
func createFolder(dir string, id identity) (io.Closer, error) {
	if hasFiles(dir) {
		return nil, fmt.Errorf("cannot create a local cloud in %s: the folder is not empty", dir)
	}
	staging := dir + ".creating"
	if err := os.MkdirAll(filepath.Join(staging, disksFolder), 0o700); err != nil {
		return nil, fmt.Errorf("creating the local cloud's folder: %w", err)
	}
	lock, err := lockFolder(staging)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		writeFile(filepath.Join(staging, providerTokenFile), []byte(rand.Text()+"\n")),
		writeFile(filepath.Join(staging, adminTokenFile), []byte(rand.Text()+"\n")),
		createState(filepath.Join(staging, stateFile), id),
		lock.folder.Sync(),
	)
	if err == nil {
		// Unlike os.Rename, this replaces an empty folder.
		err = syscall.Rename(staging, dir)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("creating a local cloud in %s: %w", dir, err), os.RemoveAll(staging), lock.Close())
	}
	return lock, nil
}

// folderLock keeps a second daemon out. The kernel drops it when its holder dies.
type folderLock struct{ folder *os.File }

func lockFolder(dir string) (*folderLock, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the local cloud's state: %w", err)
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		folder.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("a local cloud is already running in %s; stop it, or use another folder", dir)
		}
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	return &folderLock{folder}, nil
}

// Close unlocks first, as a child that is being started shares the descriptor.
func (l *folderLock) Close() error {
	return errors.Join(syscall.Flock(int(l.folder.Fd()), syscall.LOCK_UN), l.folder.Close())
}

func readToken(path string) (string, error) {
	data, err := configfile.Read(path)
	if err != nil {
		return "", fmt.Errorf("reading the local cloud's token: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if token == "" {
		return "", damaged(path, "the file is empty")
	}
	return token, nil
}

// writeFile writes a private file through to the disk.
func writeFile(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
