package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	// rolePrefix starts the name under which the program is run in a role.
	rolePrefix = "tropopause:"
	selfPath   = "/proc/self/exe"

	// A helper reads its configuration from the lifeline, which closes when its
	// parent wants it to stop, or dies. It writes its error to the report.
	lifelineFD = 3
	reportFD   = 4
)

// Role is the main function of a part of the program.
type Role func(ctx context.Context, config json.RawMessage) error

// RoleOf makes a role of a function whose configuration survives JSON.
func RoleOf[Config any](run func(context.Context, Config) error) Role {
	return func(ctx context.Context, data json.RawMessage) error {
		var config Config
		if err := json.Unmarshal(data, &config); err != nil {
			return err
		}
		return run(ctx, config)
	}
}

// Main plays the role in which this process was started, and reports its exit
// code. In any other process it does nothing.
func Main(roles map[string]Role) (code int, played bool) {
	name, ok := strings.CutPrefix(os.Args[0], rolePrefix)
	if !ok {
		return 0, false
	}
	syscall.CloseOnExec(lifelineFD)
	syscall.CloseOnExec(reportFD)
	// Only its parent stops a helper, even if a signal goes to every process.
	// Children would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), relayedSignals()...)
	var err error
	switch role, known := roles[name]; {
	case name == initRole:
		code, err = runInit()
	case name == launcherRole:
		err = runLauncher(os.Args[1:])
	case name == relayRole:
		err = runRelay(os.Args[1:])
	case known:
		err = play(role)
	default:
		err = fmt.Errorf("unknown role %q", name)
	}
	if err != nil {
		_, _ = io.WriteString(os.NewFile(reportFD, "report"), err.Error())
		return 1, true
	}
	return code, true
}

func play(role Role) error {
	lifeline := os.NewFile(lifelineFD, "lifeline")
	var config json.RawMessage
	if err := json.NewDecoder(lifeline).Decode(&config); err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, lifeline)
		cancel()
	}()
	return role(ctx, config)
}

// self runs this very program, even if its file has been replaced or is hidden.
func self(role string, args ...string) *exec.Cmd {
	return &exec.Cmd{Path: selfPath, Args: append([]string{rolePrefix + role}, args...)}
}

// forkSelf starts a role that takes this helper's place at its pipes.
func forkSelf(role string, args ...string) (pid int, err error) {
	pid, err = syscall.ForkExec(selfPath, self(role, args...).Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, lifelineFD, reportFD}})
	if err != nil {
		return 0, fmt.Errorf("start the %s: %w", role, err)
	}
	return pid, nil
}

// helper is the parent's view of a process that plays a role.
type helper struct {
	name     string
	cmd      *exec.Cmd
	lifeline *os.File
	// ended is closed when the helper has exited, or is about to. Then report is set.
	ended  chan struct{}
	report []byte
}

func startHelper(name string, cmd *exec.Cmd) (*helper, error) {
	theirLifeline, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirLifeline.Close()
	report, theirReport, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, lifeline.Close())
	}
	defer theirReport.Close()
	cmd.ExtraFiles = append([]*os.File{theirLifeline, theirReport}, cmd.ExtraFiles...)
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start the %s: %w", name, err), lifeline.Close(), report.Close())
	}
	h := &helper{name: name, cmd: cmd, lifeline: lifeline, ended: make(chan struct{})}
	go func() {
		defer close(h.ended)
		defer report.Close()
		h.report, _ = io.ReadAll(report)
	}()
	return h, nil
}

// configure lets the role start. A helper that does not get its configuration
// ends with an error of its own.
func (h *helper) configure(config any) {
	if err := json.NewEncoder(h.lifeline).Encode(config); err != nil {
		_ = h.lifeline.Close()
	}
}

// await reports whether the helper ended by itself, or within grace of being asked to.
func (h *helper) await(ctx context.Context, grace time.Duration) bool {
	select {
	case <-h.ended:
		return true
	case <-ctx.Done():
	}
	if grace == 0 {
		return false
	}
	_ = h.lifeline.Close()
	select {
	case <-h.ended:
		return true
	case <-time.After(grace):
		return false
	}
}

// wait asks the helper to stop, and returns its error.
func (h *helper) wait() error {
	_ = h.lifeline.Close()
	err := h.cmd.Wait()
	<-h.ended
	switch {
	case len(h.report) > 0:
		return errors.New(string(h.report))
	case err != nil:
		return fmt.Errorf("the %s exited (%w)", h.name, err)
	}
	return nil
}
