package localcluster

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/process"
)

const restartPause = time.Second

// child is a program of the control plane that is ready.
type child struct {
	*process.Process
	url                 string
	port, dashboardPort int
	// close stops it gracefully, or tidies up after it.
	close func() error
}

// keeper keeps one program of the control plane running.
type keeper struct {
	// start bounds itself.
	start func(context.Context) (*child, error)
	// died is told of an exit that nobody asked for, and says whether to start again.
	died func(error) bool

	current  atomic.Pointer[child]
	restarts chan chan error
	stop     context.CancelFunc
	done     chan struct{}
}

// run starts the program, and sends the outcome to first. When power ends, the program is killed.
func (k *keeper) run(power context.Context, first chan error) {
	wanted, stop := context.WithCancel(power)
	k.restarts, k.stop, k.done = make(chan chan error), stop, make(chan struct{})
	go func() {
		defer close(k.done)
		for asker := first; ; {
			running, err := k.start(wanted)
			k.current.Store(running)
			if asker != nil {
				asker <- err
			}
			if err != nil && asker == first {
				return
			}
			if asker = nil; err == nil {
				asker, err = k.watch(wanted, power, running)
			}
			if wanted.Err() != nil || err != nil && !k.died(err) {
				return
			}
			if err != nil {
				klog.FromContext(power).Error(err, "Starting a part of the control plane again")
				select {
				case <-wanted.Done():
					return
				case asker = <-k.restarts:
				case <-time.After(restartPause):
				}
			}
		}
	}()
}

// watch returns once the program has gone, with whoever asked for a restart, or why it exited.
func (k *keeper) watch(wanted, power context.Context, running *child) (asker chan error, exit error) {
	select {
	case <-running.Done():
		exit = running.Err()
	case asker = <-k.restarts:
	case <-wanted.Done():
	}
	k.current.Store(nil)
	// Neither can fail for a child of this process.
	if power.Err() != nil {
		_ = running.Kill()
	}
	_ = running.close()
	return asker, exit
}

// restart returns once the program is ready again. One that has been stopped stays so.
func (k *keeper) restart() error {
	outcome := make(chan error, 1)
	select {
	case k.restarts <- outcome:
	case <-k.done:
		return nil
	}
	select {
	case err := <-outcome:
		return err
	case <-k.done:
		return nil
	}
}

func (k *keeper) stopAndWait() {
	k.stop()
	<-k.done
}
