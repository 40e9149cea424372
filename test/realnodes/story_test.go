//go:build realnodes

package realnodes

import (
	"testing"
	"time"
)

// The nodes of the story's cluster. The first two are the control plane's.
const (
	firstControlPlane  = "node-1"
	secondControlPlane = "node-2"
	// The steady worker lasts to the end, and the doomed one is terminated.
	steadyWorker = "node-3"
	doomedWorker = "node-4"
)

// story is the life of one cluster. Each step leaves running what later ones use.
type story struct {
	*cluster
	// balancers has the addresses of the Services that must go on serving, by name.
	balancers map[string]string
	// The commands ran in the manager's pod between these times.
	inspectedFrom, inspectedUntil time.Time
}

func TestTheChartOnANewCluster(t *testing.T) {
	t.Parallel()
	s := &story{
		cluster:   startCluster(t, clusterOptions{nodes: 4, controlPlane: 2, coreManager: map[string]any{"implementation": "tropopause"}}),
		balancers: map[string]string{},
	}
	step(t, "the DaemonSet initialises tainted nodes", s.initialiseNodes)
	step(t, "the kubelet treats the manager as critical", s.checkCritical)
	step(t, "pods on two nodes need the route loop", s.routePods)
	step(t, "balancers reach pods", s.balanceTraffic)
	step(t, "traffic goes on while the DaemonSet rolls", s.rollManager)
	step(t, "volumes grow, move and go", s.useVolumes)
	step(t, "killing the leader loses no work", s.killLeader)
	step(t, "plan, doctor and orphans run in the manager's pod", s.inspectFromAPod)
	step(t, "a stuck loop gets its container restarted", s.stickLoop)
	step(t, "a Node follows its instance", s.endInstance)
	step(t, "an upgrade disturbs nothing", s.upgradeChart)
	step(t, "the audit log shows a denial", s.provokeDenial)
	step(t, "uninstalling disturbs nothing", s.uninstallChart)
	step(t, "stopping leaves nothing", s.stop)
	step(t, "the authorizer denied nothing else", s.checkAudit)
}
