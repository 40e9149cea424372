package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
)

const (
	leaseName   = "cloud-controller-manager"
	sweepPeriod = 400 * time.Millisecond
	orphanGrace = time.Second
	// The manager is promised that a new instance shows within nodeMinAge. A Node's
	// age is rounded up to a second, so that is a second more than the lag, and some.
	longestLag = time.Second
	nodeMinAge = 3 * time.Second
)

// replica is one of the cloud manager's pods: a process that is started again when it ends.
type replica struct {
	args []string
	log  string
	// current is replaced by the test's goroutine alone.
	current *exec.Cmd
	exited  chan struct{}
	// logStart is where the current process's part of the log begins.
	logStart int
}

func (w *world) startReplicas() {
	const user = "chaos-cloud-manager"
	dir := w.t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	w.Check(w.ControlPlane.WriteKubeconfig(kubeconfig, user))
	args := []string{
		"--cloud-provider=local", "--cluster-cidr=" + clusterCIDR, "--kubeconfig=" + kubeconfig, "--secure-port=0",
		"--use-service-account-credentials", "--service-account-prefix=chaos-",
		"--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=200ms",
		"--cloud-sweep-period=" + sweepPeriod.String(), "--cloud-read-timeout=5s", "--cloud-write-timeout=5s",
		"--node-monitor-period=200ms", "--node-deletion-min-age=" + nodeMinAge.String(), "--fail-over-stopped-nodes",
		"--delete-orphans", "--orphan-grace-period=" + orphanGrace.String(),
	}
	var rbac bytes.Buffer
	command := cloudManager()
	command.SetOut(&rbac)
	command.SetArgs(append([]string{"rbac", "--user=" + user}, args...))
	w.Check(command.ExecuteContext(w.t.Context()))
	w.Check(manifest.ApplyRBAC(w.t.Context(), w.Config, rbac.Bytes()))

	for _, name := range []string{"a", "b"} {
		base := filepath.Join(dir, name)
		r := &replica{args: append(slices.Clone(args), "--cloud-config="+base+".yaml"), log: base + ".log"}
		w.referee.listen(w.t, base+".sock", r)
		config := fmt.Appendf(nil, "socket: %q\ntokenFile: %q\nclusterID: %q\n", base+".sock", w.Cloud.ProviderEndpoint().TokenFile, cloudtest.ClusterID)
		w.Check(os.WriteFile(base+".yaml", config, 0o600))
		w.launch(r)
		w.replicas = append(w.replicas, r)
		w.t.Cleanup(func() {
			w.signal(r, syscall.SIGKILL)
			if w.t.Failed() {
				lines := strings.SplitAfter(w.logOf(r), "\n")
				w.t.Logf("the end of replica %s's log:\n%s", name, strings.Join(lines[max(0, len(lines)-200):], ""))
			}
		})
	}
}

func (w *world) launch(r *replica) {
	log := looptest.Must(os.OpenFile(r.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))(w.t)
	defer log.Close()
	cmd, exited := exec.Command(looptest.Must(os.Executable())(w.t), r.args...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), replicaVariable+"=1"), log, log
	looptest.Must(cmd.StdinPipe())(w.t)
	r.logStart = len(w.logOf(r))
	w.Check(cmd.Start())
	r.current, r.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // The result is read from ProcessState.
	}()
}

func (w *world) logOf(r *replica) string { return string(looptest.Must(os.ReadFile(r.log))(w.t)) }

// signal returns once the process is gone.
func (w *world) signal(r *replica, signal syscall.Signal) {
	w.referee.forgetLeader()
	if err := r.current.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		w.Check(err)
	}
	w.Eventually("the replica exits", func() error {
		if !r.gone() {
			return errors.New("it still runs")
		}
		return nil
	})
}

func (r *replica) gone() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// restartReplicas forgives one way of ending unasked: a loaded machine can cost a lease.
func (w *world) restartReplicas() {
	for _, r := range w.replicas {
		if r.gone() {
			w.requireLostLease(r)
			w.launch(r)
		}
	}
}

func (w *world) requireLostLease(r *replica) {
	if !strings.Contains(w.logOf(r)[r.logStart:], "lost the lease") {
		w.t.Fatalf("a replica crashed: %s", r.current.ProcessState)
	}
	w.lostLeases++
}

// leader is the replica that calls the cloud.
func (w *world) leader() (r *replica) {
	w.referee.forgetLeader()
	w.await("a replica leads", func(snapshot) error {
		if r = w.referee.lastCaller(); r == nil {
			return errors.New("none calls the cloud")
		}
		return nil
	})
	return r
}

func (w *world) stopLeader() {
	r := w.leader()
	w.note("SIGTERM the leader")
	w.signal(r, syscall.SIGTERM)
	if !r.current.ProcessState.Success() {
		w.requireLostLease(r)
	}
	w.launch(r)
}

func (w *world) killLeader() {
	r := w.leader()
	w.note("SIGKILL the leader, and wait for its lease to expire")
	w.kill(r)
}

func (w *world) kill(r *replica) {
	w.kills++
	w.signal(r, syscall.SIGKILL)
	w.launch(r)
}

// ambush kills the leader when the cloud has carried out an operation and before
// the reply arrives. provoke causes it, and returns the name of the object that it
// must be for, if any. meanwhile runs before another replica leads.
func (w *world) ambush(operation cloudapi.Operation, provoke func() string, meanwhile func()) {
	var victim *replica
	w.endSilence() // A new pod needs a Ready Node.
	w.referee.setTrap(operation, provoke)
	w.await(fmt.Sprint("the manager asks for ", operation), func(snapshot) error {
		if victim = w.referee.caught(); victim == nil {
			return errors.New("it has not")
		}
		return nil
	})
	w.note("SIGKILL the leader before it hears that %s is done", operation)
	held, alone := w.lease(), w.referee.lastCaller() == victim && !victim.gone()
	w.kill(victim)
	meanwhile()
	// Waiting for the dead holder's lease to expire would only take time.
	if left := w.lease(); alone && held != nil && left != nil && ptr.Equal(held.Spec.HolderIdentity, left.Spec.HolderIdentity) {
		err := w.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(w.t.Context(), leaseName, *metav1.NewRVDeletionPrecondition(left.ResourceVersion))
		if !apierrors.IsConflict(err) {
			w.Check(err)
		}
	}
}

func (w *world) lease() *coordinationv1.Lease {
	return looptest.Must(cloudlooptest.OrNil(w.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(w.t.Context(), leaseName, metav1.GetOptions{})))(w.t)
}
