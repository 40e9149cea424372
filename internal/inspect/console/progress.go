package console

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// Quick work shows no progress. A log gets few lines.
const (
	redrawPeriod = 500 * time.Millisecond
	logPeriod    = 5 * time.Second
)

// Progress tells what a command is doing.
type Progress struct {
	out      io.Writer
	terminal bool
	stopped  chan struct{}

	mu    sync.Mutex
	doing string
	drawn bool
}

func startProgress(out io.Writer, terminal bool) *Progress {
	p, period := &Progress{out: out, terminal: terminal, stopped: make(chan struct{})}, logPeriod
	if terminal {
		period = redrawPeriod
	}
	go func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for began := time.Now(); ; {
			select {
			case <-p.stopped:
				return
			case <-ticker.C:
				p.draw(time.Since(began))
			}
		}
	}()
	return p
}

// Doing sets the text. An empty one takes the line away.
func (p *Progress) Doing(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.doing = text; text == "" && p.drawn {
		p.drawn = false
		_, _ = io.WriteString(p.out, "\r\x1b[K") // Progress is not worth failing for.
	}
}

func (p *Progress) draw(elapsed time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.doing == "" {
		return
	}
	format := "%.70s (%s)\n"
	if p.drawn = p.terminal; p.terminal {
		format = "\r\x1b[K%.70s (%s)"
	}
	_, _ = fmt.Fprintf(p.out, format, Printable(p.doing), elapsed.Round(time.Second)) // Likewise.
}

func (p *Progress) stop() {
	p.Doing("")
	close(p.stopped)
}
