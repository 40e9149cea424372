// Command bench measures our managers beside the stock loops and a bare
// client, on a real API server and the local cloud, and prints a Markdown table.
// A missed target is a result. Only a broken run is a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	p, err := parsePlan(args, stderr)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "tropopause-bench-")
	if err != nil {
		return err
	}
	b := &bench{plan: p, dir: dir, began: time.Now(), progress: stderr}
	defer func() {
		if b.broken.Load() > 0 && ctx.Err() == nil {
			err = fmt.Errorf("%d trials broke; their logs are in %s", b.broken.Load(), dir)
		} else {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	b.say("building the contenders")
	if b.programs, err = buildPrograms(ctx, dir, p, stderr); err != nil {
		return err
	}
	rows := b.run(ctx)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	_, err = fmt.Fprintf(stdout, "%s\n%s", table(rows), b.conditions(ctx))
	return err
}
