package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const roleVariable = "PROCESS_TEST_ROLE"

// The test binary doubles as the child.
func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		os.Exit(m.Run())
	}
	if err := play(role, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(3)
	}
}

func play(role, arg string) error {
	switch role {
	case "fail":
		return errors.New(arg)
	case "quit":
		return nil
	case "parent":
		p, err := Start(Command{Path: os.Args[0], Args: []string{arg}, Env: []string{roleVariable + "=stubborn"}, Log: os.DevNull})
		if err != nil {
			return err
		}
		return p.Wait()
	case "careless parent":
		cmd := exec.Command(os.Args[0], arg)
		cmd.Env = []string{roleVariable + "=stubborn"}
		return cmd.Run()
	case "listen":
		listener, err := net.Listen("tcp", arg)
		for err == nil {
			var conn net.Conn
			if conn, err = listener.Accept(); err == nil {
				err = conn.Close()
			}
		}
		return err
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
	}
	// The connection ends when this process does, which is how tests see that.
	conn, err := net.Dial("tcp", arg)
	if err != nil {
		return err
	}
	_, err = io.Copy(conn, conn)
	return err
}

func command(t *testing.T, role, arg string) Command {
	return Command{Name: "child", Path: os.Args[0], Args: []string{arg}, Env: []string{roleVariable + "=" + role}, Log: filepath.Join(t.TempDir(), "log")}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connected starts a child, and returns the connection that it or its own child makes.
func connected(t *testing.T, role string, start func(Command) (*Process, error)) (*Process, net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	c := command(t, role, listener.Addr().String())
	if role == "stubborn" {
		c.Grace = time.Millisecond
	}
	p := must(start(c))
	conn := must(listener.Accept())
	t.Cleanup(func() { _, _ = conn.Close(), p.Stop() })
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return p, conn
}

func wantGone(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the process lives on: %v", err)
	}
}

func TestStopAsksFirstAndThenKills(t *testing.T) {
	for role, want := range map[string]string{"echo": "signal: terminated", "stubborn": "signal: killed"} {
		p, conn := connected(t, role, Start)
		if group := must(syscall.Getpgid(p.child.Pid)); group != p.child.Pid {
			t.Errorf("%s is in group %d, not its own", role, group)
		}
		if err := errors.Join(p.Err(), p.Stop(), p.Stop(), p.Err()); err != nil {
			t.Error(err)
		}
		wantGone(t, conn)
		if got := p.waitErr.Error(); got != want {
			t.Errorf("%s ended with %q, want %q", role, got, want)
		}
	}
}

func TestStopEndsGrandchildren(t *testing.T) {
	p, conn := connected(t, "careless parent", Start)
	if err := p.Stop(); err != nil {
		t.Fatal(err)
	}
	wantGone(t, conn)
}

func TestChildDiesWithAKilledParent(t *testing.T) {
	parent, conn := connected(t, "parent", Start)
	if err := parent.child.Kill(); err != nil {
		t.Fatal(err)
	}
	wantGone(t, conn)
}

func TestChildOutlivesTheThreadThatStartedIt(t *testing.T) {
	// Twice, because the runtime never ends its first thread.
	for range 2 {
		_, conn := connected(t, "echo", func(c Command) (*Process, error) {
			started := make(chan *Process)
			go func() {
				runtime.LockOSThread() // The thread now ends with this goroutine.
				started <- must(Start(c))
			}()
			return <-started, nil
		})
		must(conn.Write([]byte{1}))
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Errorf("the child died: %v", err)
		}
	}
}

func TestEarlyExitIsExplainedFromThisRunAlone(t *testing.T) {
	c := command(t, "fail", "no such colour")
	for _, test := range []struct{ role, want string }{
		{"fail", "child exited (exit status 3): Error: no such colour (log: " + c.Log + ")"},
		{"quit", "child exited (exit status 0) (log: " + c.Log + ")"},
	} {
		c.Env = []string{roleVariable + "=" + test.role}
		p := must(Start(c))
		<-p.Done()
		if err := p.Err(); err == nil || err.Error() != test.want {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestLastErrorPicksTheCause(t *testing.T) {
	const info, failure = "I1225 09:00:00.000001    7 a.go:1] routine\n", "E1225 09:00:00.000002    7 b.go:2] it broke\n"
	for log, want := range map[string]string{
		"":                                    "",
		info + failure + info:                 "it broke",
		failure + "bad range\n":               "bad range",
		"Error: no flag\r\n\nUsage:\n  --x\n": "Error: no flag",
		failure + "panic: nil\n\ngoroutine 1": "panic: nil",
		info:                                  "routine",
	} {
		if got := lastError(log); got != want {
			t.Errorf("lastError(%q) = %q, want %q", log, got, want)
		}
	}
}

func TestLastErrorIsOneShortLine(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOf(rapid.OneOf(rapid.String(), rapid.StringN(300, 600, -1))).Draw(t, "lines")
		got := lastError(strings.Join(lines, "\n"))
		if strings.ContainsAny(got, "\r\n") || len(got) > reasonBytes+3 || !utf8.ValidString(got) {
			t.Fatalf("got %q", got)
		}
	})
}

func address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func TestServeRetriesALostPort(t *testing.T) {
	var stolen int
	p, port, err := Serve(t.Context(), Server{
		Command: func(port int) Command {
			if stolen == 0 {
				stolen = port
				thief := must(net.Listen("tcp", address(port)))
				t.Cleanup(func() { _ = thief.Close() })
			}
			return command(t, "listen", address(port))
		},
		Ready: func(ctx context.Context, port int) error {
			if port == stolen {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := p.Stop(); err != nil || port == stolen {
		t.Errorf("stop gave %v; port %d, stolen %d", err, port, stolen)
	}
}

func TestServeDoesNotRetryOtherFailures(t *testing.T) {
	starts := 0
	_, _, err := Serve(t.Context(), Server{
		Command: func(int) Command { starts++; return command(t, "fail", "bad flag") },
		Ready:   func(context.Context, int) error { return errors.New("down") },
	})
	if err == nil || !strings.Contains(err.Error(), "bad flag") || starts != 1 {
		t.Errorf("got %v after %d starts", err, starts)
	}
}

func TestServeSaysWhatItWasWaitingFor(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	probes := 0
	_, _, err := Serve(ctx, Server{
		Command: func(int) Command { return command(t, "listen", address(0)) },
		Ready: func(context.Context, int) error {
			if probes++; probes > 1 {
				cancel()
				return ctx.Err()
			}
			return errors.New("cache\nis cold")
		},
	})
	if !errors.Is(err, context.Canceled) || !strings.HasPrefix(err.Error(), "child is not ready: cache is cold") {
		t.Errorf("got %v", err)
	}
}

func TestLockHasOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first := must(TryLock(path))
	if _, err := TryLock(path); !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock gave %v", err)
	}
	if err := errors.Join(first.Close(), must(TryLock(path)).Close()); err != nil {
		t.Error(err)
	}
}
