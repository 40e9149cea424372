package process

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	tailBytes   = 256 << 10
	reasonBytes = 400
)

var (
	// errorLine matches how Go programs, cobra and klog begin an error.
	errorLine  = regexp.MustCompile(`^(?i:error|panic|fatal error):|^[EF]\d{4} `)
	crashLine  = regexp.MustCompile(`^(panic|fatal error):`)
	klogHeader = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] `)
)

func (p *Process) explainExit() error {
	status := "exit status 0"
	if p.waitErr != nil {
		status = p.waitErr.Error()
	}
	// The last words of a child that a signal killed say nothing of why.
	reason := ""
	if !strings.HasPrefix(status, "signal:") {
		reason = lastError(p.logTail())
	}
	if reason != "" {
		reason = ": " + reason
	}
	return fmt.Errorf("%s exited (%s)%s (log: %s)", p.command.Name, status, reason, p.command.Log)
}

// logTail returns the end of what this run of the child wrote, or nothing if
// the log cannot be read.
func (p *Process) logTail() string {
	log, err := os.Open(p.command.Log)
	if err != nil {
		return ""
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return ""
	}
	tail, _ := io.ReadAll(io.NewSectionReader(log, max(p.logStart, info.Size()-tailBytes), tailBytes))
	return string(tail)
}

// lastError picks the line of a log that best explains an exit: a crash, else
// a last line that is not routine logging, else the last error.
func lastError(log string) string {
	lines := strings.FieldsFunc(log, func(r rune) bool { return r == '\n' || r == '\r' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(lines) == 0 {
		return ""
	}
	slices.Reverse(lines)
	i := slices.IndexFunc(lines, crashLine.MatchString)
	if i < 0 && (klogHeader.MatchString(lines[0]) || !slices.ContainsFunc(lines, klogHeader.MatchString)) {
		i = slices.IndexFunc(lines, errorLine.MatchString)
	}
	line := strings.TrimSpace(klogHeader.ReplaceAllString(lines[max(i, 0)], ""))
	if len(line) > reasonBytes {
		line = strings.ToValidUTF8(line[:reasonBytes], "") + "..."
	}
	return line
}
