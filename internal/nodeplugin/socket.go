package nodeplugin

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
)

// socket is a Unix socket on which a server listens, and which can be made again.
type socket struct {
	path   string
	server *grpc.Server

	listener net.Listener
	file     fs.FileInfo
}

// intact says whether the path still leads to the listener.
func (s *socket) intact() bool {
	file, err := os.Lstat(s.path)
	return err == nil && s.listener != nil && os.SameFile(file, s.file)
}

// listen replaces whatever is at the path. Calls in flight go on.
func (s *socket) listen() error {
	s.close()
	if err := os.MkdirAll(filepath.Dir(s.path), 0o750); err != nil {
		return err
	}
	if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", s.path)
	if err != nil {
		return err
	}
	if err = os.Chmod(s.path, 0o600); err == nil {
		s.file, err = os.Lstat(s.path)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	s.listener = listener
	// Serve closes the listener when it fails. That removes the file, and so has it made again.
	go func() { _ = s.server.Serve(listener) }()
	return nil
}

// close also removes the file.
func (s *socket) close() {
	if s.listener != nil {
		s.listener.Close()
		s.listener = nil
	}
}
