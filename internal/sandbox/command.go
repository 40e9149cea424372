package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
)

// A PID namespace cannot end until every process in it has been reaped, and a
// parent outside may be suspended. So a command's parent is a relay inside. The
// launcher starts that and exits at once, which leaves it to the box's init.
const (
	launcherRole = "launcher"
	relayRole    = "relay"
)

func runLauncher(args []string) error {
	_, err := forkSelf(relayRole, args...)
	return err
}

// runRelay runs a command until the lifeline closes. Each byte from that is a
// signal for the command. The report is its exit code.
func runRelay(args []string) error {
	runtime.LockOSThread()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var code int
	if err := cmd.Start(); err != nil {
		code = cannotRun(err)
	} else {
		go relaySignals(os.NewFile(lifelineFD, "lifeline"), cmd.Process)
		if err := cmd.Wait(); cmd.ProcessState == nil {
			return err
		}
		code = exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus))
	}
	_, err := syscall.Write(reportFD, []byte(strconv.Itoa(code)))
	return err
}

func relaySignals(lifeline *os.File, command *os.Process) {
	for number := make([]byte, 1); ; {
		if _, err := lifeline.Read(number); err != nil {
			_ = command.Kill()
			return
		}
		_ = command.Signal(syscall.Signal(number[0]))
	}
}

// cannotRun does as a shell does with a command that it cannot start.
func cannotRun(err error) (code int) {
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}
