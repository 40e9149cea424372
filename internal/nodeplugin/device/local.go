package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/loopdevice"
)

var localID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// local disks are loop devices. Every node on the machine sees them all, so the link that the local cloud gives the
// instance says that a disk is attached here, and the serial says that the link is not stale.
type local struct{}

func (l local) candidates(h Host, disk Disk) ([]string, error) {
	if !localID.MatchString(disk.ID) {
		return nil, fmt.Errorf("the volume handle is %w: use the ID of a disk in the local cloud", ErrInvalid)
	}
	link := filepath.Join(h.Dev, "disk/by-id", "local-"+disk.ID)
	target, err := os.Readlink(link)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	name := filepath.Base(target)
	if ok, err := l.couldBe(h, name, disk.ID); err != nil {
		return nil, err
	} else if !ok {
		return nil, fmt.Errorf("%w: %s leads to %s, which is not this disk", ErrAbsent, link, name)
	}
	return []string{name}, nil
}

func (local) couldBe(h Host, name, id string) (bool, error) {
	if !loopName.MatchString(name) {
		return false, nil
	}
	serial, err := loopdevice.Serial(filepath.Join(h.Dev, name))
	if errors.Is(err, unix.ENXIO) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return serial == "tropopause:"+id, err
}

func (local) discover(Host) error { return nil }

func (local) MaxVolumes(Host) int64 { return 0 }
