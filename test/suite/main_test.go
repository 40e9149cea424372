// Package suite_test runs cloud-e2e on a local cluster with the stock core manager, and a
// cloud manager that is absent, sound, broken or stock.
package suite_test

import (
	"context"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/e2esuite"
	"github.com/tropopause/tropopause/internal/localcloud/cloudcmd"
	"github.com/tropopause/tropopause/internal/looptest"
)

// patience is generous because it only delays a failure.
const patience = 3 * time.Minute

// TestMain lets the test's own binary play the two programs that it needs.
func TestMain(m *testing.M) {
	switch role := append(os.Args, "")[1]; role {
	case "cloud-e2e":
		os.Exit(e2esuite.Execute(os.Args[2:], os.Stdout, os.Stderr))
	case "cloud":
		command := cloudcmd.NewCommand(func() (string, error) { return os.Args[2], nil })
		command.SetArgs(os.Args[3:])
		if command.Execute() != nil {
			os.Exit(1)
		}
	default:
		looptest.Main(m)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatal(last)
	}
}

// invocation is one process of cloud-e2e.
type invocation struct {
	t          *testing.T
	cmd        *exec.Cmd
	log, junit string
}

func (c *cluster) start(t *testing.T, command string, args ...string) *invocation {
	t.Helper()
	dir := t.TempDir()
	i := &invocation{t: t, log: filepath.Join(dir, "log"), junit: filepath.Join(dir, "junit.xml")}
	line := []string{"cloud-e2e", command, "--kubeconfig=" + c.Kubeconfig(), "--cleanup-timeout=" + patience.String()}
	if command == "run" {
		line = append(line, "--junit="+i.junit, "--parallel=20", "--timeout="+patience.String())
	}
	log := looptest.Must(os.Create(i.log))(t)
	defer log.Close()
	i.cmd = exec.CommandContext(t.Context(), looptest.Must(os.Executable())(t), append(line, args...)...)
	i.cmd.Stdout, i.cmd.Stderr, i.cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	looptest.Must(0, i.cmd.Start())(t)
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Logf("cloud-e2e %s %s\n%s", command, args, i.output())
		}
	})
	return i
}

func (i *invocation) output() string { return string(looptest.Must(os.ReadFile(i.log))(i.t)) }

func (i *invocation) waitToPrint(text string) {
	i.t.Helper()
	eventually(i.t, func() error {
		if !strings.Contains(i.output(), text) {
			return fmt.Errorf("it has not printed %q", text)
		}
		return nil
	})
}

func (i *invocation) runID() string {
	i.t.Helper()
	i.waitToPrint(" checks the cluster")
	return strings.Fields(i.output())[1]
}

func (i *invocation) exits(code int, phrases ...string) *invocation {
	i.t.Helper()
	_ = i.cmd.Wait() // The code is in ProcessState.
	if got := i.cmd.ProcessState.ExitCode(); got != code {
		i.t.Errorf("the exit code is %d, want %d", got, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(i.output(), phrase) {
			i.t.Errorf("it has not printed %q", phrase)
		}
	}
	return i
}

// reports wants exactly these cases in the JUnit file. Each pattern is for "passed", or for
// the element's name, a colon and its message.
func (i *invocation) reports(want map[string]string) {
	t := i.t
	t.Helper()
	var report struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   struct {
			Tests    int `xml:"tests,attr"`
			Failures int `xml:"failures,attr"`
			Errors   int `xml:"errors,attr"`
			Skipped  int `xml:"skipped,attr"`
			Cases    []struct {
				Name   string `xml:"name,attr"`
				Output string `xml:"system-out"`
				Note   struct {
					XMLName xml.Name
					Message string `xml:"message,attr"`
					Text    string `xml:",chardata"`
				} `xml:",any"`
			} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	looptest.Must(0, xml.Unmarshal(looptest.Must(os.ReadFile(i.junit))(t), &report))(t)
	suite, counts := report.Suite, map[string]int{}
	for _, c := range suite.Cases {
		got, kind := "passed", c.Note.XMLName.Local
		if counts[kind]++; kind != "" {
			got = kind + ": " + c.Note.Message
		}
		if pattern, wanted := want[c.Name]; !wanted || !regexp.MustCompile("^"+pattern).MatchString(got) {
			t.Errorf("%s is %q, want %q", c.Name, got, pattern)
		}
		if _, harm, _ := strings.Cut(c.Note.Text, "For users: "); kind == "failure" && (harm == "" || !strings.Contains(i.output(), harm)) {
			t.Errorf("the report or the output does not say what the failure of %s means: %q", c.Name, c.Note.Text)
		}
	}
	got := [5]int{len(suite.Cases), suite.Tests, suite.Failures, suite.Errors, suite.Skipped}
	if want := [5]int{len(want), len(want), counts["failure"], counts["error"], counts["skipped"]}; got != want {
		t.Errorf("the cases, and the counts of tests, failures, errors and skips are %v, want %v", got, want)
	}
}
