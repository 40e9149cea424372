package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// ErrClosed means that no process is behind a door.
var ErrClosed = errors.New("nothing is running there")

func namespaceKinds() []string { return []string{"net", "uts", "ipc", "cgroup", "pid", "mnt"} }

// Welcome is what a door tells those who come in.
type Welcome struct {
	// Isolated says that a command must enter the namespaces behind the door.
	Isolated bool
	// Env is added to a command's environment, and Path to the front of its PATH.
	Env  []string
	Path string
}

// door hands out namespaces as descriptors. A process ID in a file could be
// stale, and means another process in each PID namespace.
type door struct {
	path       string
	listener   net.Listener
	namespaces []*os.File
	done       chan struct{}
}

// OpenDoor lets commands into this process's namespaces through a socket, which
// must be in a private folder. It replaces the socket of an earlier run.
func OpenDoor(path string, welcome Welcome) (io.Closer, error) {
	d := &door{path: path, done: make(chan struct{})}
	if err := d.open(welcome); err != nil {
		closeAll(d.namespaces)
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	return d, nil
}

func (d *door) open(welcome Welcome) error {
	message, err := json.Marshal(welcome)
	if err != nil {
		return err
	}
	var rights []byte
	if welcome.Isolated {
		var fds []int
		for _, kind := range namespaceKinds() {
			namespace, err := os.Open("/proc/self/ns/" + kind)
			if err != nil {
				return err
			}
			d.namespaces, fds = append(d.namespaces, namespace), append(fds, int(namespace.Fd()))
		}
		rights = unix.UnixRights(fds...)
	}
	if err := os.Remove(d.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if d.listener, err = cloudapi.Listen(d.path); err != nil {
		return err
	}
	go func() {
		defer close(d.done)
		for {
			conn, err := d.listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				// A visitor that gets nothing says so.
				if n, _, err := conn.(*net.UnixConn).WriteMsgUnix(message, rights, nil); err == nil {
					_, _ = conn.Write(message[n:])
				}
				_ = conn.Close()
			}
		}
	}()
	return nil
}

func (d *door) Close() error {
	err := d.listener.Close()
	<-d.done
	closeAll(d.namespaces)
	return errors.Join(err, os.Remove(d.path))
}

// Entry is the way in that a door has granted.
type Entry struct {
	Welcome
	namespaces []*os.File
}

// Knock asks for entry at a door.
func Knock(ctx context.Context, path string) (*Entry, error) {
	conn, err := cloudapi.Dial(ctx, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrClosed
	} else if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	e := &Entry{}
	if err := e.receive(conn.(*net.UnixConn)); err != nil {
		e.Close()
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return nil, ErrClosed
		}
		return nil, fmt.Errorf("read from %s: %w", path, err)
	}
	return e, nil
}

func (e *Entry) receive(conn *net.UnixConn) error {
	first, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4*len(namespaceKinds())))
	_, length, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	if err != nil {
		return err
	}
	for _, message := range messages {
		fds, err := unix.ParseUnixRights(&message)
		if err != nil {
			return err
		}
		for _, fd := range fds {
			e.namespaces = append(e.namespaces, os.NewFile(uintptr(fd), "namespace"))
		}
	}
	rest, err := io.ReadAll(conn)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(append(first, rest...), &e.Welcome); err != nil {
		return err
	}
	// A command must never run on the host by mistake.
	if e.Isolated && len(e.namespaces) != len(namespaceKinds()) {
		return fmt.Errorf("got %d of %d namespaces", len(e.namespaces), len(namespaceKinds()))
	}
	return nil
}

// Close lets go of the namespaces.
func (e *Entry) Close() {
	closeAll(e.namespaces)
	e.namespaces = nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
