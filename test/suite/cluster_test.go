package suite_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

type cluster struct {
	*localcluster.Cluster
	dir string
}

// startCluster leaves the cloud manager to the test.
func startCluster(t *testing.T) *cluster {
	wanted := specfile.Defaults()
	wanted.Cluster.Spec.CloudManager.Implementation = clusterspec.None
	wanted.Cluster.Spec.CoreManager = clusterspec.Manager{Implementation: clusterspec.Stock, ExtraArgs: []string{
		"--kube-api-qps=500", "--kube-api-burst=500", "--pvclaimbinder-sync-period=1s",
		"--controllers=namespace,serviceaccount,nodeipam,nodelifecycle,podgc,persistentvolume-binder,attachdetach,pvc-protection,pv-protection",
	}}
	// The space checks that a path stays one argument of an instance command.
	plan := looptest.Must(localcluster.NewPlan(t.Context(), localcluster.Options{Dir: filepath.Join(t.TempDir(), "a cluster"), Spec: wanted, Progress: t.Output()}))(t)
	held := looptest.Must(plan.Hold())(t)
	t.Cleanup(func() { looptest.Must(0, held.Close())(t) })
	c := &cluster{Cluster: looptest.Must(localcluster.Start(t.Context(), held.Plan, io.Discard))(t), dir: held.Dir}
	t.Cleanup(func() { looptest.Must(0, c.Stop())(t) })
	return c
}

// startManager runs a cloud manager until the test ends.
func (c *cluster) startManager(t *testing.T, wrap func(clt.Provider) upstream.Interface) {
	command := ccm.NewCommand(ccm.Provider{Name: local.Name, New: func(config io.Reader) (upstream.Interface, error) {
		provider, err := local.New(config)
		if err != nil {
			return nil, err
		}
		return wrap(provider.(clt.Provider)), nil
	}})
	command.SetArgs([]string{
		"--kubeconfig=" + c.Kubeconfig(), "--leader-elect=false", "--secure-port=0", "--cluster-cidr=10.244.0.0/16", "--node-monitor-period=500ms",
		"--cloud-provider=local", "--cloud-config=" + filepath.Join(c.dir, "cloud-config.yaml"),
	})
	log := looptest.Must(os.Create(filepath.Join(t.TempDir(), "log")))(t)
	ctx, exited := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))), make(chan struct{})
	go func() {
		defer close(exited)
		if err := command.ExecuteContext(ctx); err != nil {
			t.Errorf("the cloud manager: %v", err)
		}
	}()
	t.Cleanup(func() {
		<-exited
		looptest.Must(0, log.Close())(t)
		if t.Failed() {
			t.Logf("the cloud manager's log:\n%s", looptest.Must(os.ReadFile(log.Name()))(t))
		}
	})
}

func sound(p clt.Provider) upstream.Interface { return p }

// instanceFlag is a flag of the suite whose command does that to the victim's instance.
func (c *cluster) instanceFlag(t *testing.T, flag, verb string) string {
	words := []string{looptest.Must(os.Executable())(t), "cloud", localcluster.CloudDir(c.dir), verb, "{instanceID}"}
	return flag + "=" + string(looptest.Must(json.Marshal(words))(t))
}

func (c *cluster) stopAndStart(t *testing.T, victim string) []string {
	return []string{"--victim-node=" + victim, c.instanceFlag(t, "--stop-instance", "stop"), c.instanceFlag(t, "--start-instance", "start")}
}

// leftovers goes by names, not by the suite's labels, and asks the cloud too.
func (c *cluster) leftovers(t *testing.T) (left []string) {
	ctx, core, all := t.Context(), c.Client.CoreV1(), metav1.ListOptions{}
	for _, namespace := range looptest.Must(core.Namespaces().List(ctx, all))(t).Items {
		left = append(left, namespace.Name)
	}
	for _, node := range looptest.Must(core.Nodes().List(ctx, all))(t).Items {
		left = append(left, node.Name)
	}
	left = slices.DeleteFunc(left, func(name string) bool { return !strings.HasPrefix(name, "cloud-e2e-") })
	for _, volume := range looptest.Must(core.PersistentVolumes().List(ctx, all))(t).Items {
		left = append(left, "volume "+volume.Name)
	}
	for _, balancer := range looptest.Must(c.Cloud.ListBalancers(ctx))(t) {
		left = append(left, "balancer "+balancer.Name)
	}
	for _, disk := range looptest.Must(c.Cloud.ListDisks(ctx))(t) {
		left = append(left, "disk "+disk.ID)
	}
	return left
}

func (c *cluster) assertClean(t *testing.T) {
	t.Helper()
	if left := c.leftovers(t); len(left) > 0 {
		t.Errorf("these are left: %q", left)
	}
}

func (c *cluster) waitUntilReady(t *testing.T, name string) {
	t.Helper()
	eventually(t, func() error {
		node, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }) {
			return errors.New(name + " is not Ready")
		}
		if len(node.Spec.Taints) > 0 {
			return fmt.Errorf("%s has the taints %v", name, node.Spec.Taints)
		}
		return nil
	})
}
