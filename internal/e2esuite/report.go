package e2esuite

import (
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"
)

// printer writes whole lines, for checks that run at once.
type printer struct {
	mu  sync.Mutex
	out io.Writer
}

func (p *printer) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = fmt.Fprintln(p.out, oneLine(fmt.Sprintf(format, args...)))
}

// oneLine keeps a cluster's text from forging lines or steering a terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "; "))
}

func (p *printer) conclude(r result) {
	if r.verdict == skipped {
		p.say("%s: %s: %s", r.name, r.verdict, r.message)
		return
	}
	p.say("%s: %s after %s", r.name, r.verdict, r.took.Round(100*time.Millisecond))
	if r.verdict == failed {
		p.say("%s:   %s", r.name, r.message)
	}
}

func (p *printer) summarise(results []result, cleaning result, counts map[verdict]int, took time.Duration) {
	for _, r := range append(results[:len(results):len(results)], cleaning) {
		if r.verdict == failed {
			p.say("")
			p.say("%s %s", r.verdict, r.name)
			p.say("  Seen:      %s", r.message)
			p.say("  For users: %s", r.harm)
		}
	}
	line := fmt.Sprintf("%d passed, %d failed, %d skipped", counts[passed], counts[failed], counts[skipped])
	if counts[interrupted] > 0 {
		line += fmt.Sprintf(", %d interrupted", counts[interrupted])
	}
	left := "Nothing is left behind."
	if cleaning.verdict == failed {
		left = "Something is left behind."
	}
	p.say("")
	p.say("%s, in %s. %s", line, took.Round(time.Second), left)
}

type junitSuite struct {
	XMLName   xml.Name    `xml:"testsuite"`
	Name      string      `xml:"name,attr"`
	Tests     int         `xml:"tests,attr"`
	Failures  int         `xml:"failures,attr"`
	Errors    int         `xml:"errors,attr"`
	Skipped   int         `xml:"skipped,attr"`
	Time      string      `xml:"time,attr"`
	Timestamp string      `xml:"timestamp,attr"`
	Cases     []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func writeJUnit(path string, s *suite, results []result) error {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
	report := junitSuite{
		Name: programName, Tests: len(results),
		Time: seconds(time.Since(s.began)), Timestamp: s.began.UTC().Format("2006-01-02T15:04:05"),
	}
	for _, r := range results {
		c := junitCase{Name: r.name, Class: programName + "." + r.group(), Time: seconds(r.took), Output: strings.Join(r.steps, "\n")}
		note := &junitNote{Message: r.message}
		switch r.verdict {
		case failed:
			note.Text = "Seen: " + r.message + "\nFor users: " + r.harm
			c.Failure = note
			report.Failures++
		case interrupted:
			// As a skip, it would let a run that was cut short look green.
			c.Error = note
			report.Errors++
		case skipped:
			c.Skipped = note
			report.Skipped++
		}
		report.Cases = append(report.Cases, c)
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: report}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%s%s\n", xml.Header, text), 0o644)
}
