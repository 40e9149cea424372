//go:build realnodes

package realnodes

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (s *story) upgradeChart(t *testing.T) {
	const next = "next"
	for _, node := range s.nodes(t) {
		for _, name := range []string{managerName, pluginName} {
			repository := "localhost/tropopause/" + name + ":"
			s.ctr(t, node.Name, "images", "tag", repository+version, repository+next)
		}
	}
	// A node has just gone, and the others may be behind.
	s.awaitServing(t, "cluster", 3)
	s.checkNoRestarts(t, pluginName)
	s.keepsWorking(t, func() { s.roll(t, "image.tag="+next, managerName, pluginName) })
}

func (s *story) uninstallChart(t *testing.T) {
	s.checkNoRestarts(t, managerName, pluginName)
	s.keepsWorking(t, func() {
		// As the docs say: the manager stops while it still has the right to release its lease.
		s.on(t, "", "kubectl", "delete", "--namespace=kube-system", "--cascade=foreground", "daemonset", releaseName+"-"+managerName)
		s.uninstall(t)
	})
}

func (c *cluster) uninstall(t *testing.T) {
	t.Helper()
	objects := func() []string {
		return strings.Fields(c.on(t, "", "kubectl", "get", "--all-namespaces", "--output=name", "--selector=app.kubernetes.io/instance="+releaseName,
			"daemonsets,pods,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,csidrivers,storageclasses"))
	}
	if len(objects()) == 0 {
		t.Error("the selector finds nothing of the chart")
	}
	c.helm(t, "uninstall", releaseName)
	eventually(t, func() error { return differs("what is left of the chart", []string{}, objects()) })
}

// keepsWorking wants Services to serve and volumes to keep every write through a
// change, which must not touch the cloud or the pod that has the volumes.
func (s *story) keepsWorking(t *testing.T, change func()) {
	t.Helper()
	keeper, writes, routes := s.pod(t, namespace, keeperPod), s.calls(t).Writes(), s.kernelRoutes(t)
	undisturbed(t, s.requestsTo(s.balancers).and(s.counting(t, keeper, keptVolumes()...)), change)

	equal(t, "writes to the cloud", writes, s.calls(t).Writes())
	equal(t, "routes", routes, s.kernelRoutes(t))
	equal(t, "the container with the volumes", containerID(t, keeper), containerID(t, s.pod(t, namespace, keeperPod)))
	equal(t, "the node's filesystems", []string{"ext4"}, s.stagedFilesystems(t, steadyWorker))
	equal(t, "the node's disks", 2, len(strings.Fields(s.on(t, steadyWorker, "ls", "/dev/disk/by-id"))))
	for _, attachment := range must(s.client.StorageV1().VolumeAttachments().List(t.Context(), metav1.ListOptions{}))(t).Items {
		if !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
			t.Errorf("a volume is being detached: %+v", attachment)
		}
	}
	for name, address := range s.balancers {
		equal(t, "the address of service "+name, address, s.awaitBalancer(t, name))
	}
}

// counting has a pod read the last number from each volume, and write the next.
func (c *cluster) counting(t *testing.T, pod *v1.Pod, volumes ...volume) activities {
	t.Helper()
	all := activities{}
	for _, v := range volumes {
		last := 0
		succeeds(t, c.writeRecord(t.Context(), pod, v, strconv.Itoa(last)))
		all["counting in "+v.name] = func(ctx context.Context) error {
			err := c.checkRecord(ctx, pod, v, strconv.Itoa(last))
			last++
			return errors.Join(err, c.writeRecord(ctx, pod, v, strconv.Itoa(last)))
		}
	}
	return all
}
