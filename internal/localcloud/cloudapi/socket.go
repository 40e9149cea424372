package cloudapi

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is the longest path that fits in a socket address on Linux.
const maxSocketPath = 107

// Listen opens a unix socket at a path of any length. Closing the listener
// leaves the file.
func Listen(path string) (net.Listener, error) {
	return withShortPath(path, func(short string) (net.Listener, error) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
		if err != nil {
			return nil, err
		}
		// By then the short path could lead to another folder.
		listener.SetUnlinkOnClose(false)
		return listener, nil
	})
}

// Dial connects to a unix socket at a path of any length.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

// withShortPath names a deep socket through a descriptor of its folder.
func withShortPath[T any](path string, use func(short string) (T, error)) (T, error) {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		var none T
		return none, err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path)))
}
