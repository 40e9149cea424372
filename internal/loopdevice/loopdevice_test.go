//go:build realnodes

package loopdevice_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/loopdevice"
	"github.com/tropopause/tropopause/internal/loopdevice/losetuptest"
)

const mebibyte = 1 << 20

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFile(t *testing.T) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "disk.img")
	succeeds(t, os.WriteFile(file, make([]byte, mebibyte), 0o600))
	t.Cleanup(func() { succeeds(t, loopdevice.Release(time.Minute, file)) })
	return file
}

func attach(t *testing.T, file, serial string, readOnly bool) *loopdevice.Device {
	t.Helper()
	device, err := loopdevice.Attach(file, serial, readOnly)
	succeeds(t, err)
	t.Cleanup(func() { succeeds(t, device.Close()) })
	return device
}

func open(t *testing.T, path string, mode int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, mode, 0)
	succeeds(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestADeviceShowsItsFileAndGrowsWithIt(t *testing.T) {
	file := newFile(t)
	device := attach(t, file, "serial-1", false)
	if serial, err := loopdevice.Serial(device.Path); serial != "serial-1" {
		t.Errorf("the serial number is %q, %v", serial, err)
	}
	succeeds(t, os.Truncate(file, 2*mebibyte))
	succeeds(t, device.Refresh())

	user := open(t, device.Path, os.O_RDWR)
	if size, err := user.Seek(0, io.SeekEnd); size != 2*mebibyte {
		t.Errorf("the device has %d bytes, %v", size, err)
	}
	_, err := user.WriteAt([]byte("kept"), mebibyte)
	succeeds(t, errors.Join(err, user.Close(), device.Detach()))
	if data, err := os.ReadFile(file); err != nil || string(data[mebibyte:][:4]) != "kept" {
		t.Errorf("the write did not reach the file: %v", err)
	}
	losetuptest.AwaitNone(t, file)
}

func TestAReadOnlyDeviceTakesNoWrite(t *testing.T) {
	device := attach(t, newFile(t), "", true)
	if err := os.WriteFile(device.Path, []byte("no"), 0); err == nil {
		t.Error("the write succeeded")
	}
}

func TestADeviceInUseIsKept(t *testing.T) {
	file := newFile(t)
	device := attach(t, file, "busy", false)
	user := open(t, device.Path, os.O_RDONLY)
	if err := device.Detach(); !errors.Is(err, loopdevice.ErrInUse) {
		t.Fatalf("detaching gave %v", err)
	}
	// The refusal must not take effect later, when the user goes.
	succeeds(t, user.Close())
	if serial, err := loopdevice.Serial(device.Path); serial != "busy" {
		t.Errorf("the serial number is %q, %v", serial, err)
	}
	succeeds(t, device.Detach())
	losetuptest.AwaitNone(t, file)
}

func TestAFileNeverGetsTwoDevices(t *testing.T) {
	file := newFile(t)
	first := attach(t, file, "one", false)
	if second := attach(t, file, "one", false); second.Path != first.Path {
		t.Errorf("the file is on %s and %s", first.Path, second.Path)
	}
	for serial, readOnly := range map[string]bool{"one": true, "two": false} {
		if _, err := loopdevice.Attach(file, serial, readOnly); !errors.Is(err, loopdevice.ErrInUse) {
			t.Errorf("attaching as %s, read-only %t, gave %v", serial, readOnly, err)
		}
	}
}

func TestRacersEachGetTheirOwnDevice(t *testing.T) {
	var racers sync.WaitGroup
	for _, serial := range strings.Fields("a b c d e f") {
		file := newFile(t)
		racers.Go(func() {
			device, err := loopdevice.Attach(file, serial, false)
			if err != nil {
				t.Error(err)
				return
			}
			defer device.Close()
			if got, err := loopdevice.Serial(device.Path); got != serial {
				t.Errorf("%s has the serial number %q, %v; want %q", device.Path, got, err, serial)
			}
		})
	}
	racers.Wait()
}

func TestReleaseFreesAStackAndNothingElse(t *testing.T) {
	file, foreign := newFile(t), newFile(t)
	device := attach(t, file, "lower", false)
	upper := losetuptest.Attach(t, device.Path)
	losetuptest.Attach(t, upper)
	bystander := losetuptest.Attach(t, foreign)
	succeeds(t, device.Close())

	user := open(t, upper, os.O_RDONLY)
	if err := loopdevice.Release(0, file); !errors.Is(err, loopdevice.ErrInUse) {
		t.Errorf("releasing a device in use gave %v", err)
	}
	succeeds(t, user.Close())
	succeeds(t, loopdevice.Release(time.Minute, file, file+".missing"))
	if left := losetuptest.DevicesOf(t, file); len(left) > 0 {
		t.Errorf("the file still has %v", left)
	}
	if left := losetuptest.DevicesOf(t, foreign); len(left) != 1 || left[0] != bystander {
		t.Errorf("another file's devices are %v; want %s", left, bystander)
	}
}

func TestAKilledHolderLeavesNoDevice(t *testing.T) {
	const fileVariable = "LOOPDEVICE_TEST_FILE"
	if file := os.Getenv(fileVariable); file != "" {
		attach(t, file, "killed", false)
		os.Stdout.WriteString("!")
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	file := newFile(t)
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = append(os.Environ(), fileVariable+"="+file)
	_, err := holder.StdinPipe()
	succeeds(t, err)
	output, err := holder.StdoutPipe()
	succeeds(t, err)
	succeeds(t, holder.Start())
	_, err = output.Read(make([]byte, 1))
	succeeds(t, err)
	if held := losetuptest.DevicesOf(t, file); len(held) != 1 {
		t.Errorf("the holder has %v", held)
	}
	succeeds(t, holder.Process.Kill())
	_ = holder.Wait()
	losetuptest.AwaitNone(t, file)
}

func TestBadRequestsAreRefused(t *testing.T) {
	file := newFile(t)
	if _, err := loopdevice.Attach(file, strings.Repeat("x", 64), false); err == nil {
		t.Error("a serial number that would be cut short was accepted")
	}
	if serial, err := loopdevice.Serial(file); err == nil {
		t.Errorf("a plain file has the serial number %q", serial)
	}
}
