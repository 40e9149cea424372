package realnode

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/process"
)

func (m machine) importImages(ctx context.Context) error {
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		conn, err := net.Dial("unix", containerdSocket)
		return err == nil && conn.Close() == nil, nil
	})
	if err != nil {
		return err
	}
	for _, archive := range m.Images {
		ctr, err := process.Start(process.Command{
			Name: "ctr", Path: m.Programs.Ctr, Log: m.logFile("images"),
			Args: []string{"--connect-timeout=2m", "--namespace=k8s.io", "images", "import", archive},
		})
		if err == nil {
			err = ctr.Wait()
		}
		if err != nil {
			return fmt.Errorf("import %s: %w", archive, err)
		}
	}
	return nil
}

// restarts does an init system's job, since kube-proxy and the kubelet exit on
// purpose when some settings change.
type restarts struct {
	pause time.Duration
	// A service fails for good after limit runs in a row that are shorter than settled.
	settled time.Duration
	limit   int
}

func (r restarts) run(ctx context.Context, command process.Command) error {
	for short := 0; ; {
		began := time.Now()
		child, err := process.Start(command)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return child.Stop()
		case <-child.Done():
		}
		if short++; time.Since(began) >= r.settled {
			short = 0
		}
		if short == r.limit {
			return child.Err()
		}
		fmt.Fprintln(os.Stderr, "Restarting:", child.Err())
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(r.pause):
		}
	}
}
