package differential

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/kubelettest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/metricstest"
)

// sharedNode runs every pod whose node does not matter.
const sharedNode = "shared"

// cluster is one side of the comparison.
type cluster struct {
	*looptest.Env
	*recorder
	objects  dynamic.Interface
	kubelets *kubelettest.Kubelets
	metrics  *metricstest.Server
	ca       string
	// installed is done once lateKind is served and recorded.
	installed sync.Once

	// ours is nil while the stock manager runs.
	ours        *looptest.Process
	stopManager func()
}

func newCluster(t *testing.T, env *looptest.Env) *cluster {
	c := &cluster{
		Env:      env,
		objects:  looptest.Must(dynamic.NewForConfig(env.Config))(t),
		kubelets: kubelettest.Start(t, env.Client),
		metrics:  metricstest.Start(t, env, metricstest.Resource, metricstest.Custom, metricstest.External),
		ca:       string(looptest.Must(os.ReadFile(env.ControlPlane.CAFile()))(t)),
	}
	// Stock looks for new kinds only every 30 seconds, so this one comes first.
	looptest.Must(c.objects.Resource(definitions()).Create(t.Context(), definitionOf("Widget"), metav1.CreateOptions{}))(t)
	env.Eventually("widgets are served", func() error {
		_, err := env.Client.Discovery().ServerResourcesForGroupVersion("example.com/v1")
		if err == nil {
			_, err = c.objects.Resource(kinds()["Widget"].groupVersionResource()).List(t.Context(), metav1.ListOptions{})
		}
		return err
	})
	c.recorder = record(t, c.objects)
	c.kubelets.AddNode(sharedNode)
	return c
}

// flags are given to both managers.
func (c *cluster) flags(more []string) []string {
	return append([]string{
		"--root-ca-file=" + c.ControlPlane.CAFile(),
		"--allocate-node-cidrs", "--cluster-cidr=10.128.0.0/12,fd00:128::/52", "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
		"--node-monitor-period=500ms", "--node-monitor-grace-period=24h", "--node-startup-grace-period=2s", "--node-eviction-rate=100",
		"--horizontal-pod-autoscaler-sync-period=500ms", "--horizontal-pod-autoscaler-downscale-stabilization=500ms",
	}, append(c.credentialFlags(), more...)...)
}

func (c *cluster) startStock(flags ...string) {
	// Ours is given no shorter periods, as it should not need them.
	c.ours, c.stopManager = nil, c.StartStock(append(c.flags(flags),
		"--controllers="+strings.Join(loopsOf(written()), ","), "--pvclaimbinder-sync-period=2s", "--resource-quota-sync-period=3s")...)
}

func (c *cluster) startOurs(flags ...string) {
	if *control {
		c.startStock(flags...)
		return
	}
	c.ours = c.Start(func() *cobra.Command { return manager.NewCommand(coremanager.Declare()) },
		append(c.flags(flags), "--controllers=*,bootstrapsigner,tokencleaner")...)
	c.stopManager = c.ours.Stop
}

// keepSharedNodeAlive posts heartbeats until stop is called. Each makes the node
// Ready, so it recovers if a busy machine has delayed one.
func (c *cluster) keepSharedNodeAlive(t *testing.T) (stop func()) {
	beat := func() {
		patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339))
		if _, err := c.Client.CoreV1().Nodes().PatchStatus(t.Context(), sharedNode, patch); err != nil && t.Context().Err() == nil {
			t.Errorf("posting a heartbeat: %v", err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var beating sync.WaitGroup
	beating.Go(func() { wait.Until(beat, 250*time.Millisecond, ctx.Done()) })
	t.Cleanup(beating.Wait)
	return func() {
		cancel()
		beating.Wait()
		beat()
	}
}

func (c *cluster) manager() string {
	if c.ours == nil {
		return "stock"
	}
	return "ours"
}
