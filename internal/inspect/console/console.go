// Package console is the output of a command: tables for people, JSON for programs, and
// progress on the error stream.
package console

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// Flags choose the form of the output.
type Flags struct{ output, color string }

// Add declares them.
func (f *Flags) Add(fs *pflag.FlagSet) {
	fs.StringVarP(&f.output, "output", "o", "table", "The form of the answer: table or json.")
	fs.StringVar(&f.color, "color", "auto", "Whether to colour the table: always, never, or auto, which means on a terminal unless NO_COLOR is set.")
}

// Console is where one run of a command writes.
type Console struct {
	// JSON says that the answer is one JSON document.
	JSON bool
	*Progress

	out     io.Writer
	colored bool
	// err is the first failure to write.
	err error
}

// Open checks the flags. The caller calls Close.
func (f *Flags) Open(cmd *cobra.Command) (*Console, error) {
	c := &Console{out: cmd.OutOrStdout()}
	switch strings.ToLower(f.output) {
	case "table":
	case "json":
		c.JSON = true
	default:
		return nil, fmt.Errorf("--output is %q: use table or json", f.output)
	}
	switch strings.ToLower(f.color) {
	case "auto":
		c.colored = isTerminal(c.out) && os.Getenv("NO_COLOR") == ""
	case "always":
		c.colored = true
	case "never":
	default:
		return nil, fmt.Errorf("--color is %q: use auto, always or never", f.color)
	}
	c.Progress = startProgress(cmd.ErrOrStderr(), isTerminal(cmd.ErrOrStderr()))
	return c, nil
}

// Close returns a failure to write, or else the command's own result.
func (c *Console) Close(result error) error {
	if c.stop(); c.err != nil {
		return fmt.Errorf("writing the answer: %w", c.err)
	}
	return result
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func (c *Console) write(text string) {
	c.Doing("")
	if _, err := io.WriteString(c.out, text); c.err == nil {
		c.err = err
	}
}

// Encode writes the JSON answer.
func (c *Console) Encode(answer any) {
	text, err := json.MarshalIndent(answer, "", "  ")
	if c.write(string(text) + "\n"); c.err == nil {
		c.err = err
	}
}

// Style is an ANSI rendition. No meaning rests on it alone.
type Style string

// The styles.
const (
	Plain   Style = ""
	Heading Style = "1"
	Faint   Style = "2"
	Bad     Style = "1;31"
	Good    Style = "32"
	Caution Style = "33"
)

func (c *Console) styled(style Style, text string) string {
	if !c.colored || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Line writes one line.
func (c *Console) Line(style Style, format string, args ...any) {
	c.write(c.styled(style, Printable(fmt.Sprintf(format, args...))) + "\n")
}

// Printable escapes what would break a row or act on a terminal.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range strings.ReplaceAll(text, "\n", "; ") {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
