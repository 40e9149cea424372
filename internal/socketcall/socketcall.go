// Package socketcall lets one of this program's processes ask another for work that
// takes a while, through a socket in a private folder. The work reports its progress,
// and is cancelled if the caller goes away.
package socketcall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// ErrNobody means that no process listens, so that nothing was asked.
var ErrNobody = errors.New("nothing listens there")

// ErrNoAnswer means that the other process ended before it answered.
var ErrNoAnswer = errors.New("the connection ended with no answer")

// writePatience keeps a caller that is suspended from holding up the work.
const writePatience = 10 * time.Second

// frame is a line of progress or, last of all, the outcome.
type frame[Reply any] struct {
	Progress string `json:"progress,omitempty"`
	Error    string `json:"error,omitempty"`
	Reply    *Reply `json:"reply,omitempty"`
}

// Handler does the work of one request.
type Handler[Request, Reply any] func(ctx context.Context, request Request, progress io.Writer) (Reply, error)

// Serve replaces the socket of an earlier run. Stop cancels the work in hand, and waits for it.
func Serve[Request, Reply any](ctx context.Context, path string, handle Handler[Request, Reply]) (stop func() error, err error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := cloudapi.Listen(path)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				serving.Go(func() { answer(ctx, conn, handle) })
			}
		}
	})
	return sync.OnceValue(func() error {
		err := listener.Close()
		cancel()
		serving.Wait()
		return errors.Join(err, os.Remove(path))
	}), nil
}

func answer[Request, Reply any](ctx context.Context, conn net.Conn, handle Handler[Request, Reply]) {
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	out := &framer[Reply]{conn: conn}
	var request Request
	if err := json.NewDecoder(conn).Decode(&request); err != nil {
		out.send(frame[Reply]{Error: "the request cannot be read"})
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel(errors.New("interrupted"))
	}()
	if reply, err := handle(ctx, request, out); err != nil {
		out.send(frame[Reply]{Error: err.Error()})
	} else {
		out.send(frame[Reply]{Reply: &reply})
	}
}

type framer[Reply any] struct {
	mu   sync.Mutex
	conn net.Conn
}

func (f *framer[Reply]) Write(text []byte) (int, error) {
	f.send(frame[Reply]{Progress: string(text)})
	return len(text), nil
}

func (f *framer[Reply]) send(message frame[Reply]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn.SetWriteDeadline(time.Now().Add(writePatience)) != nil || json.NewEncoder(f.conn).Encode(message) != nil {
		// This ends the read that watches the caller, and so the work.
		_ = f.conn.Close()
	}
}

// Call makes a request, and copies its progress until it has ended.
func Call[Reply any](ctx context.Context, path string, request any, progress io.Writer) (reply Reply, err error) {
	conn, err := cloudapi.Dial(ctx, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return reply, ErrNobody
	} else if err != nil {
		return reply, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = json.NewEncoder(conn).Encode(request)
	for frames := json.NewDecoder(conn); err == nil; {
		var next frame[Reply]
		switch err = frames.Decode(&next); {
		case next.Error != "":
			return reply, errors.New(next.Error)
		case next.Reply != nil:
			return *next.Reply, err
		case next.Progress != "":
			_, _ = io.WriteString(progress, next.Progress)
		}
	}
	if ctx.Err() != nil {
		return reply, context.Cause(ctx)
	}
	return reply, ErrNoAnswer
}
