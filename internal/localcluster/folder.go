package localcluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/tropopause/tropopause/internal/process"
)

// The contents of a state folder.
const (
	// markFile proves that the folder is ours, and is its lock.
	markFile = "local-cluster.lock"
	// deletingFile exists while a deletion is unfinished.
	deletingFile = "local-cluster.deleting"
	// appliedFile holds the spec, without secrets. It is first written after the
	// cloud is created, and before etcd starts.
	appliedFile = "applied.yaml"
	// v1alpha1File stands for appliedFile in a folder of that version.
	v1alpha1File = "created-with.yaml"
	// recordsFolder says what shaped each instance.
	recordsFolder = "instances"
	tokensFile    = "bootstrap-tokens.json"
	// controlSocket is how commands reach a running cluster.
	controlSocket = "control.sock"
	// outputFile has what a cluster in the background has printed.
	outputFile         = "output.log"
	controlPlaneFolder = "control-plane"
	cloudFolder        = "cloud"
	cloudConfigFile    = "cloud-config.yaml"
	kubeconfigFile     = "kubeconfig"
	logsFolder         = "logs"
	previousLogsFolder = "logs.previous"
	// doorsFolder has the sockets through which Exec enters, and the link to its kubectl.
	doorsFolder = "exec"
	// sandboxFile is the claim on the cgroups of real nodes.
	sandboxFile = "sandbox.lock"
	// nodesFolder has the root of each instance that has files, named after its ID.
	nodesFolder = "nodes"
	// sharedFolder has what each run makes for its sandbox and real nodes.
	sharedFolder = "sandbox"
)

// DefaultDir is the state folder of a user who names none.
func DefaultDir() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("there is no default state folder (%w): name one with --dir", err)
		}
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(state, "tropopause", "local-cluster"), nil
}

// CloudDir is where the cloud of the cluster in dir keeps its state.
func CloudDir(dir string) string { return filepath.Join(dir, cloudFolder) }

// folder is a state folder. Only the process that has its lock writes there, or
// the sandbox of that process.
type folder struct {
	dir  string
	lock io.Closer
}

func (f *folder) path(names ...string) string {
	return filepath.Join(append([]string{f.dir}, names...)...)
}

// has errs on the side of "yes", which never leads to creating afresh.
func (f *folder) has(name string) bool {
	_, err := os.Lstat(f.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// CheckOwner refuses another user's state folder. What is there decides what runs
// and where files are written, so root would act on that user's word.
func CheckOwner(dir string) error {
	for _, path := range []string{dir, filepath.Join(dir, markFile)} {
		info, err := os.Stat(path)
		if err != nil {
			// If that matters, using the path says why.
			continue
		}
		switch owner := int(info.Sys().(*syscall.Stat_t).Uid); owner {
		case os.Geteuid():
		case 0:
			return fmt.Errorf("%s belongs to root: run this with sudo, or give --dir a new folder", path)
		default:
			return fmt.Errorf("%s belongs to user %d: run this as that user, or give --dir a new folder", path, owner)
		}
	}
	return nil
}

// markFolder makes ours a folder that is missing, empty or already ours.
func markFolder(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the state folder: %w", err)
	}
	if err := CheckOwner(dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("read the state folder: %w", err)
	}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == markFile }) {
		return nil, fmt.Errorf("%s holds files that local-cluster did not make: give --dir a new or empty folder", dir)
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder private: %w", err)
	}
	f := &folder{dir: dir}
	mark, err := os.OpenFile(f.path(markFile), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	return f, mark.Close()
}

var errRunning = errors.New("a cluster is running")

// claimFolder marks a folder and locks it, which only one process that runs its cluster can.
func claimFolder(dir string) (*folder, error) {
	f, err := markFolder(dir)
	if err != nil {
		return nil, err
	}
	f.lock, err = process.TryLock(f.path(markFile))
	if errors.Is(err, process.ErrLocked) {
		return nil, fmt.Errorf("%w in %s: stop it first, or give --dir another folder", errRunning, f.dir)
	}
	if err != nil {
		return nil, err
	}
	if err = f.sweepLastRun(); err == nil && f.has(deletingFile) {
		err = f.deleteState()
	}
	if err != nil {
		return nil, errors.Join(err, f.lock.Close())
	}
	return f, nil
}

// Delete removes the state of the stopped cluster in dir, and reports whether
// there was any. The folder stays, and so do files that others put there.
func Delete(dir string) (found bool, err error) {
	if entries, err := os.ReadDir(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return false, nil
	}
	f, err := claimFolder(dir)
	if err != nil {
		return false, err
	}
	found = slices.ContainsFunc(stateEntries(), f.has)
	return found, errors.Join(f.deleteState(), f.lock.Close())
}

// FinishDeletion completes a Delete that was cut short, if there is one.
func FinishDeletion(dir string) (err error) {
	if f := (&folder{dir: dir}); f.has(markFile) && f.has(deletingFile) {
		_, err = Delete(dir)
	}
	return err
}

func stateEntries() []string {
	return []string{
		appliedFile, v1alpha1File, recordsFolder, tokensFile, controlSocket, outputFile,
		controlPlaneFolder, cloudFolder, cloudConfigFile, kubeconfigFile, logsFolder, previousLogsFolder,
		doorsFolder, nodesFolder, sharedFolder, sandboxFile,
	}
}

func (f *folder) deleteState() error {
	if err := os.WriteFile(f.path(deletingFile), nil, 0o600); err != nil {
		return fmt.Errorf("delete the cluster: %w", err)
	}
	for _, name := range append(stateEntries(), deletingFile) {
		if err := removeRoot(f.path(name)); err != nil {
			return fmt.Errorf("delete the cluster: %w", err)
		}
	}
	return nil
}

// removeRoot also removes the folders that a hook has made read-only, as Go's module cache is.
func removeRoot(path string) error {
	if err := os.RemoveAll(path); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// The walk follows no link, and the second removal reports what it could not mend.
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}

// unusable adds the way out to an error about kept state.
func (f *folder) unusable(err error) error {
	return fmt.Errorf("%w; to start afresh, run: local-cluster delete --dir %s", err, f.dir)
}

// rotateLogs keeps the logs of one earlier run, so that they do not grow for ever.
func (f *folder) rotateLogs() error {
	if f.has(logsFolder) {
		if err := os.RemoveAll(f.path(previousLogsFolder)); err != nil {
			return err
		}
		if err := os.Rename(f.path(logsFolder), f.path(previousLogsFolder)); err != nil {
			return err
		}
	}
	return os.Mkdir(f.path(logsFolder), 0o700)
}
