package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	clusterCIDR = "10.240.0.0/12"
	namespace   = metav1.NamespaceDefault

	// A round is one disruption and the churn that happens under it.
	stepsPerRound = 4
	// callsPerStep paces the steps by the manager's own progress.
	callsPerStep = 5
)

func TestCloudConvergesAndNothingIsHarmed(t *testing.T) {
	w := newWorld(t)
	w.populate()
	w.await("the cloud is as wanted before any fault", w.converged)

	disruptions, churn := deck{cards: w.disruptions()}, deck{cards: w.churn()}
	for i := range cmp.Or(*steps, stepsPerRound*len(disruptions.cards)) {
		if i%stepsPerRound == 0 {
			w.heal()
			disruptions.draw(w.random)()
		} else {
			churn.draw(w.random)()
		}
		w.awaitCalls(callsPerStep)
	}

	w.heal()
	w.note("every running Node is Ready again")
	for _, m := range w.machines {
		m.silent = false
	}
	w.await("the cloud is as wanted", w.converged)
	w.assertForeignUntouched()

	w.note("delete every Service and claim, and then the retained volumes")
	for len(w.services) > 0 {
		w.deleteService(w.services[0])
	}
	for len(w.workloads) > 0 {
		w.deleteWorkload(w.workloads[0])
	}
	w.await("only what is retained is left", w.converged)
	w.deleteRetainedVolumes()
	w.await("the retained disks outlive their volumes", w.converged)
	w.awaitOrphanSweeps()
	w.await("the orphan loop has taken nothing", w.converged)
	w.assertForeignUntouched()

	t.Logf("seed %d: %d cloud calls, %d kills, %d lost leases, %d retained disks",
		*seed, w.referee.calls(), w.kills, w.lostLeases, len(w.referee.retainedDisks()))
}

// world is the cluster, its cloud, and what its users want of them. The test plays
// the users, the kubelets and the scheduler, all on one goroutine.
type world struct {
	*cloudlooptest.Scene
	t       *testing.T
	referee *referee
	foreign *foreign
	// random is used by steps alone, and they choose only among what is wanted,
	// never among what is observed. That keeps a seed's steps the same.
	random *rand.Rand
	taken  []string
	names  int

	replicas          []*replica
	kills, lostLeases int

	machines  []*machine
	services  []*service
	workloads []*workload
}

func newWorld(t *testing.T) *world {
	w := &world{Scene: cloudlooptest.New(t), t: t, random: rand.New(rand.NewPCG(*seed, 0))}
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Logf("the steps of -chaos.seed=%d -chaos.steps=%d:\n%s", *seed, *steps, strings.Join(w.taken, "\n"))
		}
	})
	w.foreign = w.plantForeign()
	w.referee = newReferee(w)
	w.Start(func() *cobra.Command { return manager.NewCommand(coremanager.Declare()) },
		"--controllers=nodeipam,persistentvolume-binder,attachdetach,pv-protection,pvc-protection",
		"--allocate-node-cidrs", "--cluster-cidr="+clusterCIDR)
	w.startReplicas()
	return w
}

func (w *world) populate() {
	for _, c := range classes() {
		looptest.Must(w.Client.StorageV1().StorageClasses().Create(w.t.Context(), &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: c.name}, Provisioner: driver, VolumeBindingMode: &c.binding, ReclaimPolicy: &c.policy,
		}, metav1.CreateOptions{}))(w.t)
	}
	for _, zone := range zones() {
		w.boot(w.newName("anchor"), zone).anchor = true
		w.boot(w.newName("node"), zone)
		w.addService()
	}
	for _, c := range classes() {
		w.addWorkload(c)
	}
}

func (w *world) newName(kind string) string {
	w.names++
	return fmt.Sprintf("%s-%d", kind, w.names)
}

func (w *world) note(format string, args ...any) {
	w.taken = append(w.taken, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// snapshot is what the API server holds.
type snapshot struct {
	nodes   map[string]*v1.Node
	pods    map[string]*v1.Pod
	claims  map[string]*v1.PersistentVolumeClaim
	volumes map[string]*v1.PersistentVolume
}

func (w *world) look() snapshot {
	ctx, core, all := w.t.Context(), w.Client.CoreV1(), metav1.ListOptions{}
	return snapshot{
		nodes: byName(looptest.Must(core.Nodes().List(ctx, all))(w.t).Items),
		pods:  byName(looptest.Must(core.Pods(namespace).List(ctx, all))(w.t).Items),
		// Claims come first, so that the volume of a bound one is there.
		claims:  byName(looptest.Must(core.PersistentVolumeClaims(namespace).List(ctx, all))(w.t).Items),
		volumes: byName(looptest.Must(core.PersistentVolumes().List(ctx, all))(w.t).Items),
	}
}

func byName[T any, P interface {
	*T
	metav1.Object
}](items []T) map[string]P {
	named := map[string]P{}
	for i := range items {
		named[P(&items[i]).GetName()] = &items[i]
	}
	return named
}

// await keeps the cluster going until check passes, and ends the test at the first harm.
func (w *world) await(what string, check func(snapshot) error) {
	w.t.Helper()
	w.Eventually(what, func() error {
		w.restartReplicas()
		s := w.look()
		w.referee.noteRetained(s.volumes)
		w.runKubelets(s)
		w.runScheduler(s)
		err := check(s)
		if harms := w.referee.harmsSoFar(); len(harms) > 0 {
			w.t.Fatalf("harm was done:\n%s", strings.Join(harms, "\n"))
		}
		return err
	})
}
