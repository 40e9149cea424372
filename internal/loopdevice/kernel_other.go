//go:build !linux

package loopdevice

import (
	"errors"
	"io/fs"
	"os"
)

var errNotLinux = errors.New("only Linux has loop devices")

func bindFree(*os.File, string, bool) (*Device, error) { return nil, errNotLinux }
func readStatus(*os.File) (status, error)              { return status{}, errNotLinux }
func setCapacity(*os.File) error                       { return errNotLinux }
func clearBinding(*os.File) error                      { return errNotLinux }
func idOf(fs.FileInfo) fileID                          { return fileID{} }
func deviceNumberOf(fs.FileInfo) uint64                { return 0 }
