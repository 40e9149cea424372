//go:build realnodes

package realnodes

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	namespace    = metav1.NamespaceDefault
	zone         = "local-a"
	workloadPort = 8080
)

// workloadPod runs on one node, but through the scheduler, which binds its claims.
func workloadPod(name, node string, labels map[string]string, volumes ...volume) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: v1.PodSpec{
			NodeSelector: map[string]string{v1.LabelHostname: node},
			DNSPolicy:    v1.DNSDefault,
			Containers: []v1.Container{{
				Name:            "workload",
				Image:           workloadImage,
				ImagePullPolicy: v1.PullNever,
				StartupProbe: &v1.Probe{
					ProbeHandler:  v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: intstr.FromInt(workloadPort)}},
					PeriodSeconds: 1, FailureThreshold: 300,
				},
			}},
		},
	}
	for _, volume := range volumes {
		volume.addTo(&pod.Spec)
	}
	return pod
}

func (c *cluster) createPod(t *testing.T, pod *v1.Pod) {
	t.Helper()
	must(c.client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{}))(t)
}

func (c *cluster) pod(t *testing.T, namespace, name string) *v1.Pod {
	t.Helper()
	return must(c.client.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{}))(t)
}

func isReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

func (c *cluster) awaitPod(t *testing.T, name string) (pod *v1.Pod) {
	t.Helper()
	eventually(t, func() error {
		if pod = c.pod(t, namespace, name); !isReady(pod) {
			return fmt.Errorf("pod %s is not ready: %+v", name, pod.Status)
		}
		return nil
	})
	return pod
}

func (c *cluster) deletePod(t *testing.T, name string) {
	t.Helper()
	pods := c.client.CoreV1().Pods(namespace)
	succeeds(t, pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
	eventually(t, func() error { return isGone(pods.Get(t.Context(), name, metav1.GetOptions{})) })
}

func isGone(object metav1.Object, err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("%s still exists, with the finalizers %q", object.GetName(), object.GetFinalizers())
	}
	return err
}

// hasEvent looks for an event of a pod whose message has the text.
func (c *cluster) hasEvent(t *testing.T, pod *v1.Pod, reason, text string) bool {
	t.Helper()
	options := metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.uid=" + string(pod.UID)}
	events := must(c.client.CoreV1().Events(pod.Namespace).List(t.Context(), options))(t).Items
	return slices.ContainsFunc(events, func(event v1.Event) bool { return strings.Contains(event.Message, text) })
}

func urlOf(pod *v1.Pod) string {
	return fmt.Sprintf("http://%s:%d", pod.Status.PodIP, workloadPort)
}

// greetFrom has a pod ask a URL, by way of kubectl exec and so of the kubelet's address.
func (c *cluster) greetFrom(pod *v1.Pod, url string) (greeting, error) {
	page, err := c.exec("", "kubectl", "exec", pod.Name, "--", "/usr/local/bin/workload", "get", url)
	if err != nil {
		return greeting{}, err
	}
	return parseGreeting(page)
}

// createService serves port 80 over TCP and UDP.
func (c *cluster) createService(t *testing.T, name string, policy v1.ServiceExternalTrafficPolicy, selector map[string]string) {
	t.Helper()
	target := intstr.FromInt(workloadPort)
	must(c.client.CoreV1().Services(namespace).Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: policy, Selector: selector,
			Ports: []v1.ServicePort{
				{Name: "tcp", Protocol: v1.ProtocolTCP, Port: 80, TargetPort: target},
				{Name: "udp", Protocol: v1.ProtocolUDP, Port: 80, TargetPort: target},
			},
		},
	}, metav1.CreateOptions{}))(t)
}

func (c *cluster) service(t *testing.T, name string) *v1.Service {
	t.Helper()
	return must(c.client.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{}))(t)
}

// awaitBalancer returns the address and port of a Service's balancer.
func (c *cluster) awaitBalancer(t *testing.T, name string) (address string) {
	t.Helper()
	eventually(t, func() error {
		status := c.service(t, name).Status
		if len(status.LoadBalancer.Ingress) != 1 || !meta.IsStatusConditionTrue(status.Conditions, "tropopause.dev/LoadBalancerReady") {
			return fmt.Errorf("service %s has the status %+v", name, status)
		}
		address = net.JoinHostPort(status.LoadBalancer.Ingress[0].IP, "80")
		return nil
	})
	return address
}

func (c *cluster) node(t *testing.T, name string) *v1.Node {
	t.Helper()
	return must(c.client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{}))(t)
}

func (c *cluster) nodes(t *testing.T) []v1.Node {
	t.Helper()
	return must(c.client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items
}

func hasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

func (c *cluster) awaitTaint(t *testing.T, name, key string, wanted bool) {
	t.Helper()
	eventually(t, func() error {
		return differs(fmt.Sprintf("whether %s has the taint %s", name, key), wanted, hasTaint(c.node(t, name), key))
	})
}

func internalIP(node *v1.Node) string {
	for _, address := range node.Status.Addresses {
		if address.Type == v1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}
