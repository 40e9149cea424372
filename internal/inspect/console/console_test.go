package console

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

func open(t *testing.T, out io.Writer, color string) *Console {
	cmd := &cobra.Command{}
	cmd.SetOut(out)
	c, err := (&Flags{output: "TABLE", color: color}).Open(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestUsersTextCannotActOnATerminalOrBreakARow(t *testing.T) {
	for color, want := range map[string]string{
		"auto":   "NAME      WHY\n\\x1b[2Jé  a; b\\r\\u202e\n\n",
		"always": "\x1b[1mNAME      WHY\x1b[0m\n\x1b[1;31m\\x1b[2Jé  a; b\\r\\u202e\x1b[0m\n\n",
	} {
		var page strings.Builder
		c := open(t, &page, color)
		c.Table([]string{"NAME", "WHY"}, []Row{{Bad, []string{"\x1b[2Jé", "a\nb\r\u202e"}}})
		if err := c.Close(nil); err != nil || page.String() != want {
			t.Errorf("with %s: %q, %v", color, page.String(), err)
		}
	}
}

func TestAnAnswerThatCannotBeWrittenIsAFailure(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	c := open(t, writer, "never")
	c.Line(Good, "No changes.")
	if err := c.Close(nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	for _, c := range []struct {
		terminal bool
		work     time.Duration
		want     string
	}{
		{true, redrawPeriod / 2, ""}, {false, logPeriod / 2, ""},
		{true, redrawPeriod * 3 / 2, "\r\x1b[KReading (1s)\r\x1b[K"}, {false, logPeriod * 3 / 2, "Reading (5s)\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var shown strings.Builder
			p := startProgress(&shown, c.terminal)
			p.Doing("Reading")
			time.Sleep(c.work)
			if p.stop(); shown.String() != c.want {
				t.Errorf("%+v showed %q", c, shown.String())
			}
		})
	}
}
