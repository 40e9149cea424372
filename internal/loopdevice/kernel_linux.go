package loopdevice

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindFree binds the file to a free device. The error is EBUSY if another program
// took that one first.
func bindFree(backing *os.File, serial string, readOnly bool) (*Device, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; this needs root and the kernel's loop module", err)
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("finding a free device: %w", err)
	}
	path := fmt.Sprint("/dev/loop", number)
	free, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer free.Close()

	// One call sets everything, so no kill can leave a device without autoclear.
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if readOnly {
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	copy(config.Info.File_name[:], serial)
	if err := unix.IoctlLoopConfigure(int(free.Fd()), &config); err != nil {
		return nil, fmt.Errorf("configuring %s: %w", path, err)
	}
	return hold(path)
}

func readStatus(device *os.File) (status, error) {
	info, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
	if err != nil {
		return status{}, err
	}
	return status{
		backing:  fileID{info.Device, info.Inode},
		lower:    info.Rdevice,
		serial:   unix.ByteSliceToString(info.File_name[:]),
		readOnly: info.Flags&unix.LO_FLAGS_READ_ONLY != 0,
	}, nil
}

func setCapacity(device *os.File) error {
	return unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0)
}

func clearBinding(device *os.File) error {
	return unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0)
}

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

func deviceNumberOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Rdev }
