package simnode_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/simnode"
)

const (
	name   = "node-1"
	driver = "local.tropopause.dev"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// rig is one simulated node in an empty cluster.
type rig struct {
	*looptest.Env
	t      *testing.T
	config simnode.Config
	stop   func()

	mu sync.Mutex
	// renewals counts the node's lease writes, and requests lists its other
	// requests, except those of its informers.
	renewals int
	requests []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newRig(t *testing.T) *rig {
	r := &rig{Env: looptest.New(t), t: t}
	r.config = simnode.Config{
		Name: name,
		// The cloud gives the node an address that no other test is using.
		IP:            cloudtest.Start(t).AddInstance(t, name, "zone-a").Addresses[0],
		Kubelet:       looptest.Must(r.ControlPlane.Config("system:node:"+name, "system:nodes"))(t),
		KubeProxy:     looptest.Must(r.ControlPlane.Config("system:kube-proxy"))(t),
		LeaseInterval: 100 * time.Millisecond,
		CSIDriver:     driver,
	}
	r.config.Kubelet.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			r.mu.Lock()
			if strings.Contains(request.URL.Path, "/leases/") {
				r.renewals++
			} else if !request.URL.Query().Has("fieldSelector") {
				r.requests = append(r.requests, request.Method+" "+request.URL.Path)
			}
			r.mu.Unlock()
			return next.RoundTrip(request)
		})
	})
	return r
}

// start returns once the node has renewed its lease.
func (r *rig) start() *rig {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error, 1)
	go func() { done <- simnode.Run(ctx, r.config) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Errorf("Run: %v", err)
		}
	})
	r.t.Cleanup(r.stop)
	r.requestsDuring(2)
	return r
}

// requestsDuring lists what else the node asks for while it renews its lease so often.
func (r *rig) requestsDuring(renewals int) []string {
	r.t.Helper()
	r.mu.Lock()
	target := r.renewals + renewals
	r.requests = nil
	r.mu.Unlock()
	var requests []string
	r.Eventually("the lease is renewed", func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		requests = slices.Clone(r.requests)
		return expect(true, r.renewals >= target)
	})
	return requests
}

// assertGoesQuiet fails if the node never stops making requests.
func (r *rig) assertGoesQuiet() {
	r.t.Helper()
	r.Eventually("the node is at rest", func() error { return expect([]string(nil), r.requestsDuring(12)) })
}

func expect[T any](want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return errors.New("(-want +got):\n" + diff)
	}
	return nil
}

func check[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if err := expect(want, got); err != nil {
		t.Errorf("%s %v", what, err)
	}
}

func (r *rig) node() *v1.Node {
	return looptest.Must(r.Client.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{}))(r.t)
}

func (r *rig) patchNode(body string, subresources ...string) {
	r.t.Helper()
	looptest.Must(r.Client.CoreV1().Nodes().Patch(r.t.Context(), name, types.StrategicMergePatchType, []byte(body), metav1.PatchOptions{}, subresources...))(r.t)
}

func conditions(node *v1.Node) map[v1.NodeConditionType]v1.ConditionStatus {
	byType := map[v1.NodeConditionType]v1.ConditionStatus{}
	for _, c := range node.Status.Conditions {
		byType[c.Type] = c.Status
	}
	return byType
}

func (r *rig) at(port int32) string { return netip.AddrPortFrom(r.config.IP, uint16(port)).String() }

// get returns the status and the body, or "refused".
func (r *rig) get(port int32, path string) string {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Get("http://" + r.at(port) + path)
	if err != nil {
		return "refused"
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)))
}

func TestRegistersAsAKubeletWithAnExternalProvider(t *testing.T) {
	r := newRig(t)
	r.config.Labels = map[string]string{"pool": "blue"}
	r.config.Taints = []v1.Taint{{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}}
	node := r.start().node()

	check(t, "provider ID", "", node.Spec.ProviderID)
	var taints []string
	for _, taint := range node.Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	check(t, "taints", []string{
		"dedicated:NoSchedule",
		"node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
		"node.kubernetes.io/not-ready:NoSchedule", // Added at admission.
	}, taints)
	check(t, "labels", map[string]string{
		"kubernetes.io/hostname": name, "pool": "blue",
		"kubernetes.io/os": "linux", "kubernetes.io/arch": runtime.GOARCH,
		"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": runtime.GOARCH,
	}, node.Labels)
	check(t, "annotations", map[string]string{
		"alpha.kubernetes.io/provided-node-ip":                   r.config.IP.String(),
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}, node.Annotations)
	check(t, "conditions", map[v1.NodeConditionType]v1.ConditionStatus{
		"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False",
	}, conditions(node))
	check(t, "room for pods", "110", node.Status.Allocatable.Pods().String())

	lease := looptest.Must(r.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(t.Context(), name, metav1.GetOptions{}))(t)
	check(t, "the lease's holder and owner", []string{name, string(node.UID)}, []string{*lease.Spec.HolderIdentity, string(lease.OwnerReferences[0].UID)})

	if _, err := r.Client.StorageV1().CSINodes().Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a CSINode before there is a zone: %v", err)
	}
	r.patchNode(`{"metadata":{"labels":{"topology.kubernetes.io/zone":"zone-a"}}}`)
	r.Eventually("the driver is registered", func() error {
		csiNode, err := r.Client.StorageV1().CSINodes().Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return expect([]string{driver, v1.LabelTopologyZone}, append([]string{csiNode.Spec.Drivers[0].Name}, csiNode.Spec.Drivers[0].TopologyKeys...))
	})
	r.assertGoesQuiet()
}

func TestPostsReadyAgainAndKeepsWhatOthersWrote(t *testing.T) {
	r := newRig(t).start()
	markUnknown := func() {
		r.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"},{"type":"NetworkUnavailable","status":"False"}]}}`, "status")
	}
	assertRecovers := func() {
		t.Helper()
		r.Eventually("the node is Ready", func() error { return expect(v1.ConditionTrue, conditions(r.node())[v1.NodeReady]) })
		node := r.node()
		check(t, "NetworkUnavailable", v1.ConditionFalse, conditions(node)[v1.NodeNetworkUnavailable])
		check(t, "addresses", []v1.NodeAddress{{Type: v1.NodeExternalIP, Address: "127.0.0.9"}}, node.Status.Addresses)
		check(t, "taints", nil, node.Spec.Taints)
	}
	r.patchNode(`{"spec":{"taints":null}}`)
	r.patchNode(`{"status":{"addresses":[{"$patch":"replace"},{"type":"ExternalIP","address":"127.0.0.9"}]}}`, "status")
	markUnknown()
	assertRecovers()

	check(t, "health while on", "200 "+name, r.get(10256, "/healthz"))
	r.stop()
	check(t, "health while off", "refused", r.get(10256, "/healthz"))
	check(t, "Ready, just after a power cut", v1.ConditionTrue, conditions(r.node())[v1.NodeReady])
	markUnknown()
	r.start()
	assertRecovers()
}

func TestPostsAHeartbeatWhenNothingChanges(t *testing.T) {
	r := newRig(t)
	r.config.StatusInterval = 300 * time.Millisecond
	first := r.start().node().Status.Conditions[0]
	r.Eventually("the heartbeat moves", func() error {
		return expect(true, r.node().Status.Conditions[0].LastHeartbeatTime.After(first.LastHeartbeatTime.Time))
	})
	check(t, "the transition time", first.LastTransitionTime, r.node().Status.Conditions[0].LastTransitionTime)
}

func TestSaysWhyItCannotStart(t *testing.T) {
	for wantErr, spoil := range map[string]func(*rig){
		"not a loopback address": func(r *rig) { r.config.IP = netip.Addr{} },
		"node-role.kubernetes.io/control-plane": func(r *rig) {
			r.config.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		},
		":10256: bind: address already in use": func(r *rig) {
			squatter := looptest.Must(net.Listen("tcp", r.at(10256)))(r.t)
			r.t.Cleanup(func() { squatter.Close() })
		},
	} {
		t.Run(wantErr, func(t *testing.T) {
			r := newRig(t)
			spoil(r)
			if err := simnode.Run(t.Context(), r.config); err == nil || !strings.Contains(err.Error(), wantErr) {
				t.Errorf("Run: %v", err)
			}
		})
	}
}

func TestAnswersNodePortsAndHealthChecks(t *testing.T) {
	r := newRig(t).start()
	r.patchNode(`{"spec":{"podCIDRs":["10.1.0.0/24"]}}`)
	services := r.Client.CoreV1().Services("default")
	service := looptest.Must(services.Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "dns"},
		Spec: v1.ServiceSpec{
			Type:                  v1.ServiceTypeLoadBalancer,
			ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyLocal,
			Selector:              map[string]string{"app": "dns"},
			Ports:                 []v1.ServicePort{{Name: "tcp", Port: 53}, {Name: "udp", Port: 53, Protocol: v1.ProtocolUDP}},
		},
	}, metav1.CreateOptions{}))(t)
	tcp, udp, health := service.Spec.Ports[0].NodePort, service.Spec.Ports[1].NodePort, service.Spec.HealthCheckNodePort
	answers := func(port int32, want string) {
		t.Helper()
		r.Eventually("the port answers "+want, func() error { return expect(want, r.get(port, "/healthz")) })
	}

	answers(tcp, "200 "+name)
	conn := looptest.Must(net.Dial("udp", r.at(udp)))(t)
	defer conn.Close()
	r.Eventually("UDP is answered", func() error {
		reply := make([]byte, 64)
		_, writeErr := conn.Write([]byte("who are you?"))
		deadlineErr := conn.SetReadDeadline(time.Now().Add(time.Second))
		n, readErr := conn.Read(reply)
		return errors.Join(writeErr, deadlineErr, readErr, expect(name+"\n", string(reply[:n])))
	})

	r.createPod("other", nil)
	r.waitForPhase("other", v1.PodRunning)
	answers(health, "503 "+name)
	r.createPod("dns", func(pod *v1.Pod) { pod.Labels = service.Spec.Selector })
	answers(health, "200 "+name)
	r.deletePod("dns")
	answers(health, "503 "+name)

	if err := services.Delete(t.Context(), "dns", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	answers(tcp, "refused")
	answers(health, "refused")
}
