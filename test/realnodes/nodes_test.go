//go:build realnodes

package realnodes

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const cniFolder = "/etc/cni/net.d"

// initialiseNodes starts from the worst case: the nodes that the manager needs
// have no network plugin, and so are not even Ready.
func (s *story) initialiseNodes(t *testing.T) {
	controlPlane := []string{firstControlPlane, secondControlPlane}
	var restoreCNI []func()
	for _, name := range controlPlane {
		config := strings.TrimSpace(s.on(t, name, "find", cniFolder, "-name", "*.conflist"))
		restoreCNI = append(restoreCNI, s.setAside(t, name, config))
	}
	for _, name := range controlPlane {
		s.awaitTaint(t, name, v1.TaintNodeNotReady, true)
		s.awaitTaint(t, name, "node-role.kubernetes.io/control-plane", true)
	}
	before := must(s.client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t)
	tainted := sets.New[string]()
	for _, node := range before.Items {
		if !hasTaint(&node, cloudproviderapi.TaintExternalCloudProvider) || internalIP(&node) != "" || node.Spec.ProviderID != "" {
			t.Fatalf("%s does not start uninitialised: %+v, %v", node.Name, node.Spec, node.Status.Addresses)
		}
		tainted.Insert(node.Name)
	}
	equal(t, "nodes", 4, tainted.Len())

	timeout := int64(2 * patience.Seconds())
	changes := must(s.client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.ResourceVersion, TimeoutSeconds: &timeout}))(t)
	defer changes.Stop()
	s.install(t, "configureCloudRoutes=false")
	for tainted.Len() > 0 {
		change := <-changes.ResultChan()
		node, ok := change.Object.(*v1.Node)
		if !ok {
			t.Fatalf("the watch ended with %v still tainted: %+v", sets.List(tainted), change)
		}
		if tainted.Has(node.Name) && !hasTaint(node, cloudproviderapi.TaintExternalCloudProvider) {
			s.checkInitialised(t, node)
			tainted.Delete(node.Name)
		}
	}

	var hosts []string
	for _, pod := range s.podsOf(t, managerName) {
		hosts = append(hosts, pod.Spec.NodeName)
		if direct := (v1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: routerAddress}); !slices.Contains(pod.Spec.Containers[0].Env, direct) {
			t.Errorf("%s needs a service proxy to reach the API server", pod.Name)
		}
	}
	equal(t, "the manager's nodes", controlPlane, slices.Sorted(slices.Values(hosts)))
	equal(t, "the plugin's pods", 4, len(s.podsOf(t, pluginName)))
	for i, name := range controlPlane {
		equal(t, name+" is still not ready", true, hasTaint(s.node(t, name), v1.TaintNodeNotReady))
		restoreCNI[i]()
	}
}

// checkInitialised takes the very version of a Node that lost the taint.
func (c *cluster) checkInitialised(t *testing.T, node *v1.Node) {
	t.Helper()
	instance := must(c.cloud.GetInstance(t.Context(), cloudapi.Ref{Name: node.Name}))(t)
	equal(t, node.Name+" as its taint was lifted",
		[]string{"local://" + zone + "/" + instance.ID, instance.Addresses[0].String(), zone, instance.Region, instance.Type},
		[]string{node.Spec.ProviderID, internalIP(node), node.Labels[v1.LabelTopologyZone], node.Labels[v1.LabelTopologyRegion], node.Labels[v1.LabelInstanceTypeStable]})
}

func (s *story) checkCritical(t *testing.T) {
	for _, pod := range s.podsOf(t, managerName) {
		// Any other Burstable pod would get 2 or more.
		equal(t, "the QoS class", v1.PodQOSBurstable, pod.Status.QOSClass)
		equal(t, "the OOM score adjustment of "+pod.Name, "-997", s.requestedOOMScoreAdj(t, &pod))
	}
}

// requestedOOMScoreAdj reads what the kubelet asked of containerd. The process
// itself may have less, since lowering the score takes CAP_SYS_RESOURCE.
func (c *cluster) requestedOOMScoreAdj(t *testing.T, pod *v1.Pod) string {
	t.Helper()
	info := c.ctr(t, pod.Spec.NodeName, "containers", "info", containerID(t, pod))
	// The request is in an extension, which some versions of ctr print in base64.
	for _, match := range regexp.MustCompile(`"value": "([A-Za-z0-9+/=]+)"`).FindAllStringSubmatch(info, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(match[1]); err == nil {
			info += string(decoded)
		}
	}
	request := regexp.MustCompile(`"oom_score_adj": ?(-?\d+)`).FindStringSubmatch(info)
	if request == nil {
		t.Fatalf("containerd has no request for %s:\n%s", pod.Name, info)
	}
	return request[1]
}

func (s *story) endInstance(t *testing.T) {
	doomed := s.node(t, doomedWorker)
	must(s.run("cloud", "--dir", s.dir, "stop", doomedWorker))(t)
	s.awaitTaint(t, doomedWorker, cloudproviderapi.TaintNodeShutdown, true)
	equal(t, "the stopped instance's Node", doomed.UID, s.node(t, doomedWorker).UID)

	must(s.run("cloud", "--dir", s.dir, "terminate", doomedWorker))(t)
	eventually(t, func() error {
		return isGone(s.client.CoreV1().Nodes().Get(t.Context(), doomedWorker, metav1.GetOptions{}))
	})
	s.awaitRoutes(t)
	eventually(t, func() error {
		var problems []error
		for _, balancer := range must(s.cloud.ListBalancers(t.Context()))(t) {
			problems = append(problems, differs("the backends of "+balancer.Name, 3, len(balancer.Backends)))
		}
		if left := must(s.client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + doomedWorker}))(t); len(left.Items) > 0 {
			problems = append(problems, fmt.Errorf("the deleted Node still has the pod %s", left.Items[0].Name))
		}
		return errors.Join(problems...)
	})
	for _, node := range s.nodes(t) {
		equal(t, node.Name+" is tainted as shut down", false, hasTaint(&node, cloudproviderapi.TaintNodeShutdown))
	}
}
