package suite_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/e2esuite"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

// The steps share one cluster, which costs more to start than any of them does to run.
func TestTheSuite(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	t.Run("with no manager", c.testNoManager)
	c.addClass(t, "local", v1.PersistentVolumeReclaimDelete, map[string]string{"storageclass.kubernetes.io/is-default-class": "true"})
	t.Run("with a broken manager", c.testBrokenManager)
	c.startManager(t, sound)
	t.Run("cleaning up later", c.testLaterCleanup)
	t.Run("interrupted", c.testInterrupt)
	t.Run("with a sound manager", c.testSoundManager)
}

func (c *cluster) addClass(t *testing.T, name string, policy v1.PersistentVolumeReclaimPolicy, annotations map[string]string) {
	looptest.Must(c.Client.StorageV1().StorageClasses().Create(t.Context(), &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Annotations: annotations},
		Provisioner: "local.tropopause.dev", ReclaimPolicy: &policy,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
	}, metav1.CreateOptions{}))(t)
}

func (c *cluster) testNoManager(t *testing.T) {
	c.addClass(t, "keeps", v1.PersistentVolumeReclaimRetain, nil)
	failing := c.start(t, "run", "--timeout=1s", "--only=nodes,balancers/create,balancers/other-class,volumes/provision", "--skip=nodes/foreign,nodes/kept")
	skipping := c.start(t, "run", "--only=volumes/delete,balancers/traffic", "--storage-class=keeps", "--connect=false")
	c.start(t, "run", "--node-selector=pool=none").exits(2, "no Node matches --node-selector pool=none").
		reports(map[string]string{"suite/run": "error: .* no Node matches"})
	c.start(t, "run", c.stopAndStart(t, "node-9")...).exits(2, "--victim-node node-9 is not one of the Nodes")
	c.start(t, "run", c.stopAndStart(t, "node-1")...).exits(2, "--victim-node node-1 has no provider ID")

	failing.exits(1, "0 passed, 4 failed, 3 skipped", "Nothing is left behind").reports(map[string]string{
		"nodes/initialised":     "failure: .* node-1 has the taint node.cloudprovider.kubernetes.io/uninitialized",
		"nodes/routed":          "failure: .* node-1 has no (NetworkUnavailable condition|pod range)",
		"balancers/create":      "failure: .* has an address, but it has none",
		"balancers/other-class": "failure: .*-control has an address, but it has none",
		"volumes/provision":     "skipped: the cluster has no default StorageClass",
		"nodes/stopped":         "skipped: it needs --victim-node",
		"nodes/removed":         "skipped: it needs --victim-node",
		"suite/clean-up":        "passed",
	})
	skipping.exits(2, "every check was skipped", "the StorageClass keeps would keep the disks")
	c.assertClean(t)
}

func (c *cluster) testBrokenManager(t *testing.T) {
	c.startManager(t, breakProvider)
	for _, node := range []string{"node-1", "node-2", "node-3"} {
		c.waitUntilReady(t, node)
	}
	// The timeout is for the steps before each fault, which must pass on a busy machine.
	run := c.start(t, "run", append(c.stopAndStart(t, "node-3"), "--skip=nodes/initialised,nodes/routed,nodes/removed",
		"--timeout=30s", "--observe=30s", "--cleanup-timeout=1s", "--service-annotation="+faultAnnotation+"=on=all,of them")...)
	services := c.Client.CoreV1().Services("cloud-e2e-" + run.runID())
	eventually(t, func() error {
		const status = `{"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}}`
		_, err := services.Patch(t.Context(), "balancers-other-class", types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
		return err
	})
	run.exits(3, "Something is left behind", "cloud-e2e cleanup --kubeconfig FILE "+run.runID()).reports(map[string]string{
		"nodes/foreign":           `failure: the Node \S+-foreign-(new|old) was deleted`,
		"balancers/create":        `failure: .* it has none \(the last Warning is SyncLoadBalancerFailed .* no <quota>; is  \[31mleft`,
		"balancers/traffic":       `failure: .* answers on port 8081, but GET http://127\S+ fails`,
		"balancers/no-op-edit":    `failure: the address of the Service balancers-no-op-edit changed from 127\S+ to 127.0.0.1$`,
		"balancers/port-edit":     `failure: 127\S+ still answers on port 8083`,
		"balancers/several":       `failure: the Services \S+ and \S+ both have 127`,
		"balancers/delete":        `failure: 127\S+ still answers on port 8086`,
		"balancers/to-cluster-ip": `failure: .* but it has the finalizer service.kubernetes.io/load-balancer-cleanup`,
		"balancers/other-class":   `failure: .* is of the class tropopause.dev/e2e-nobody, but it has the address`,
		"volumes/provision":       `failure: .* is bound, but it is Pending`,
		"volumes/attach":          `failure: .* the VolumeAttachment \S+ is gone, but it is still there`,
		"volumes/expand":          `failure: .* the claim has 2Gi, but it has 1Gi`,
		"volumes/delete":          `failure: .* the PersistentVolume \S+ is gone, but it is still there`,
		"nodes/stopped":           `failure: the Node node-3 was deleted`,
		"nodes/kept":              `failure: the Node node-3 was deleted`,
		"suite/clean-up":          `failure: these are left: Service balancers-to-cluster-ip, held by .*PersistentVolume`,
	})
	// The suite has started the instance again, although its check failed.
	c.waitUntilReady(t, "node-3")
}

func (c *cluster) testLaterCleanup(t *testing.T) {
	killed := c.start(t, "run", "--only=nodes/foreign,balancers/no-op-edit", "--observe=1h")
	killed.waitToPrint("that no address changes")
	killed.waitToPrint("that two Nodes")
	looptest.Must(0, killed.cmd.Process.Kill())(t)
	killed.exits(-1).reports(map[string]string{"suite/run": "error: the run did not finish"})
	namespaces := c.Client.CoreV1().Namespaces()
	lookalike := looptest.Must(namespaces.Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "cloud-e2e-someones"}}, metav1.CreateOptions{}))(t)
	// This command leaves the instance running, so to the suite the manager has missed a deletion.
	missed := c.start(t, "run", "--only=nodes/removed", "--timeout=6s", "--victim-node=node-2", c.instanceFlag(t, "--delete-instance", "start"))

	c.start(t, "cleanup").exits(3, killed.runID(), "--all")
	c.start(t, "cleanup", killed.runID(), "someones").exits(0)
	if left := strings.Join(c.leftovers(t), " "); strings.Contains(left, killed.runID()) {
		t.Errorf("after the clean-up of %s these are left: %s", killed.runID(), left)
	}
	missed.exits(1).reports(map[string]string{"nodes/removed": "failure: .* node-2 is deleted, but it is still Ready", "suite/clean-up": "passed"})
	c.start(t, "cleanup", "--all").exits(0)
	c.start(t, "cleanup").exits(0, "Nothing is left of any run")

	// The one balancer is the one that the broken provider leaked.
	balancers := looptest.Must(c.Cloud.ListBalancers(t.Context()))(t)
	if len(balancers) != 1 {
		t.Fatalf("the cloud has the balancers %+v, want one", balancers)
	}
	looptest.Must(0, clt.Same(c.leftovers(t), []string{lookalike.Name, "balancer " + balancers[0].Name}))(t)
	looptest.Must(0, clt.Same(looptest.Must(namespaces.Get(t.Context(), lookalike.Name, metav1.GetOptions{}))(t).Status.Phase, v1.NamespaceActive))(t)
	looptest.Must(0, namespaces.Delete(t.Context(), lookalike.Name, metav1.DeleteOptions{}))(t)
	looptest.Must(0, c.Cloud.DeleteBalancer(t.Context(), balancers[0].Name, balancers[0].Tags))(t)
}

func (c *cluster) testInterrupt(t *testing.T) {
	busy := c.start(t, "run", "--only=nodes/foreign,balancers/no-op-edit,volumes/provision,nodes/kept", "--observe=1h")
	busy.waitToPrint("that no address changes")
	busy.waitToPrint("volumes/provision: passed")
	looptest.Must(0, busy.cmd.Process.Signal(os.Interrupt))(t)
	busy.exits(130, "Nothing is left behind").reports(map[string]string{
		"nodes/foreign": "error: .* during", "balancers/no-op-edit": "error: .* during", "nodes/kept": "error: .* before",
		"volumes/provision": "passed", "suite/clean-up": "passed",
	})

	stopping := c.start(t, "run", append(c.stopAndStart(t, "node-2"), "--only=nodes/stopped", "--observe=1h")...)
	stopping.waitToPrint("is marked as shut down")
	looptest.Must(0, stopping.cmd.Process.Signal(syscall.SIGTERM))(t)
	stopping.exits(130)
	looptest.Must(0, clt.Same(looptest.Must(c.Cloud.GetInstance(t.Context(), cloudapi.Ref{Name: "node-2"}))(t).State, cloudapi.Running))(t)
	eventually(t, func() error { return clt.Same(c.leftovers(t), nil) })
}

func (c *cluster) testSoundManager(t *testing.T) {
	var list strings.Builder
	e2esuite.Execute([]string{"list"}, &list, &list)
	want := map[string]string{"suite/clean-up": "passed"}
	for line := range strings.Lines(list.String()) {
		want[strings.Fields(line)[0]] = "passed"
	}
	c.waitUntilReady(t, "node-2")
	blind := c.start(t, "run", "--only=balancers", "--connect=false", "--observe=1s", "--first-port=9000")
	run := c.start(t, "run", append(c.stopAndStart(t, "node-2"), c.instanceFlag(t, "--delete-instance", "terminate"), "--observe=2s")...)
	blind.exits(0, "7 passed, 0 failed, 1 skipped")
	run.exits(0, "18 passed, 0 failed, 0 skipped").reports(want)
	c.assertClean(t)
}
