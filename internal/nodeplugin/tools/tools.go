// Package tools lists and runs the programs that the node plugin calls. The image is built from the list.
package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// The programs, by name.
const (
	Blkid     = "blkid"
	Mount     = "mount"
	MkfsExt4  = "mkfs.ext4" // It reads /etc/mke2fs.conf.
	E2fsck    = "e2fsck"
	Resize2fs = "resize2fs"
	MkfsXFS   = "mkfs.xfs"
	XFSGrowfs = "xfs_growfs"
)

// Programs returns the name of every program that the node plugin calls.
func Programs() []string {
	return []string{Blkid, Mount, MkfsExt4, E2fsck, Resize2fs, MkfsXFS, XFSGrowfs}
}

// Find returns the path of a program, which may be in an sbin folder that the PATH lacks.
func Find(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on the PATH: use the plugin's image, or install util-linux, e2fsprogs and xfsprogs", name)
}

// ExitError says that a program ran and failed.
type ExitError struct {
	Program string
	// Code is -1 if a signal ended the program.
	Code int
	// Output is the end of what the program printed, on one line.
	Output string
}

func (e *ExitError) Error() string {
	if e.Code < 0 {
		return e.Program + " was killed"
	}
	return fmt.Sprintf("%s exited with status %d: %s", e.Program, e.Code, e.Output)
}

// maxOutput keeps an error short enough for an event.
const maxOutput = 400

// Run returns all that a program printed. The program inherits lock, and so keeps it if this process dies.
// There is no context, because a caller's timeout must not cut a write to a filesystem short.
func Run(lock *os.File, name string, args ...string) (string, error) {
	path, err := Find(name)
	if err != nil {
		return "", err
	}
	cmd := exec.Command(path, args...)
	// e2fsck and resize2fs update a superblock field by field, so a kill can leave one with a bad checksum that
	// neither will open. UNIX_IO_FORCE_BOUNCE has them write it whole.
	cmd.Env = append(os.Environ(), "LC_ALL=C", "UNIX_IO_FORCE_BOUNCE=1")
	cmd.ExtraFiles = []*os.File{lock}
	output, err := cmd.CombinedOutput()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		line := strings.Join(strings.Fields(string(output)), " ")
		if len(line) > maxOutput {
			line = "..." + line[len(line)-maxOutput:]
		}
		return "", &ExitError{Program: name, Code: exit.ExitCode(), Output: strings.ToValidUTF8(line, "?")}
	}
	if err != nil {
		return "", fmt.Errorf("running %s: %w", name, err)
	}
	return string(output), nil
}
