//go:build realnodes

package realnodes

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	cloudFolder = "/run/tropopause/cloud"
	// keeperPod has its volumes from the failover to the end.
	keeperPod = "keeper"
)

func keptVolumes() []volume {
	return []volume{{name: "kept", class: chartClass}, {name: "kept-raw", class: chartClass, raw: true}}
}

// killLeader kills it in the middle of two kinds of work: a balancer that the
// cloud has yet to make, and disks that it has made unknown to Kubernetes.
func (s *story) killLeader(t *testing.T) {
	s.checkNoRestarts(t, managerName)
	ctx, leader := t.Context(), s.leader(t, "")
	node := leader.Spec.NodeName
	for _, fault := range []cloudapi.Fault{
		{Kind: cloudapi.Hang, Operations: []cloudapi.Operation{cloudapi.OpCreateBalancer}},
		{Kind: cloudapi.LoseReply, Operations: []cloudapi.Operation{cloudapi.OpCreateDisk}},
		{Kind: cloudapi.Empty, Operations: []cloudapi.Operation{cloudapi.OpGetDisk}},
	} {
		succeeds(t, s.cloud.AddFault(ctx, fault))
	}
	creates := s.calls(t)[cloudapi.OpCreateBalancer]
	labels := map[string]string{"app": keeperPod}
	s.createService(t, keeperPod, v1.ServiceExternalTrafficPolicyCluster, labels)
	s.createClaims(t, keptVolumes()...)
	s.createPod(t, workloadPod(keeperPod, steadyWorker, labels, keptVolumes()...))
	eventually(t, func() error {
		return errors.Join(
			differs("a balancer has been asked for", true, s.calls(t)[cloudapi.OpCreateBalancer] > creates),
			differs("disks", 2, len(must(s.cloud.ListDisks(ctx))(t))))
	})
	begun := s.diskIDs(t)

	// Without its config the container cannot come back, so the other replica must do the work.
	putBack := s.setAside(t, node, cloudFolder+"/cloud.yaml")
	s.ctr(t, node, "tasks", "kill", "--signal=SIGKILL", containerID(t, leader))
	eventually(t, func() error {
		if status := containerOf(t, s.pod(t, leader.Namespace, leader.Name)); status.State.Terminated == nil && status.LastTerminationState.Terminated == nil {
			return fmt.Errorf("the leader is still running: %+v", status)
		}
		return nil
	})
	equal(t, "balancers when the leader died", 2, len(must(s.cloud.ListBalancers(ctx))(t)))
	equal(t, "volumes when the leader died", 0, len(must(s.client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{}))(t).Items))
	succeeds(t, s.cloud.ClearFaults(ctx))
	s.leader(t, node)
	putBack()

	s.awaitPod(t, keeperPod)
	s.balancers[keeperPod] = s.awaitServing(t, keeperPod, 4)
	equal(t, "balancers", 3, len(must(s.cloud.ListBalancers(ctx))(t)))
	equal(t, "disks", begun, s.diskIDs(t))
}

func (c *cluster) diskIDs(t *testing.T) (ids []string) {
	t.Helper()
	for _, disk := range must(c.cloud.ListDisks(t.Context()))(t) {
		ids = append(ids, disk.ID)
	}
	return ids
}

// stickLoop needs no hook in the manager. The provider reads its token for each
// call, and opening a FIFO blocks whatever the deadline, as a dead mount would.
func (s *story) stickLoop(t *testing.T) {
	leader := s.leader(t, "")
	node, token := leader.Spec.NodeName, cloudFolder+"/provider.token"
	equal(t, "the leader's restarts", 0, containerOf(t, leader).RestartCount)
	putBack := s.setAside(t, node, token)
	s.on(t, node, "mkfifo", "--mode=644", token)

	// The route loop is the one that calls the cloud when all is at rest.
	host := s.networkOf(t, node)
	eventually(t, func() error {
		page, err := host.request(t.Context(), http.MethodGet, "https://127.0.0.1:10258/livez", "")
		if err == nil || !strings.Contains(page, "[-]node-route-controller failed") {
			return errors.Join(fmt.Errorf("/livez does not name the stuck loop: %s", page), err)
		}
		return nil
	})
	// The call that is stuck stays so, and the next process must not meet the FIFO.
	putBack()
	eventually(t, func() error {
		return differs("the kubelet has acted on the liveness probe", true, s.hasEvent(t, leader, "Killing", "failed liveness probe"))
	})
	eventually(t, func() error {
		if pod := s.pod(t, leader.Namespace, leader.Name); !isReady(pod) || containerOf(t, pod).RestartCount != 1 {
			return fmt.Errorf("the container is not back after one restart: %+v", containerOf(t, pod))
		}
		return nil
	})
}
