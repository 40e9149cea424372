package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

func (s *scene) apply(planned plan.Plan, writes ...string) {
	s.T.Helper()
	before := s.Cloud.Calls(s.T)
	s.Apply(planned, func() func() { return s.manage("--node-monitor-period=100ms", "--cloud-sweep-period=500ms").Stop }, func() error {
		return clt.Same(slices.Sorted(slices.Values(s.writesSince(before))), slices.Sorted(slices.Values(writes)))
	})
}

func TestAManagerDoesToNodesAndServicesExactlyWhatWasPlanned(t *testing.T) {
	s := newScene(t)
	s.AddNode("kept", clt.WithPodCIDRs("10.244.0.0/24"))
	stopped, lost := s.AddNode("stopped"), s.AddNode("lost", clt.WithPodCIDRs("10.244.1.0/24"))
	edited := s.AddService("edited")
	s.AddService("deleted")
	s.settle(s.Serves("edited"), s.Serves("deleted"))
	s.says(s.Ask("plan"), 0, "No changes.")

	s.Cloud.SetState(t, stopped, cloudapi.Stopped)
	s.Cloud.SetState(t, lost, cloudapi.Terminated)
	s.EditNodeStatus("stopped", clt.Ready(v1.ConditionUnknown))
	s.EditNodeStatus("lost", clt.Ready(v1.ConditionUnknown))
	s.Cloud.AddInstance(t, "new", clt.Zone)
	s.Register("new", clt.Uninitialized, clt.WithPodCIDRs("10.244.2.0/24"))
	s.DeleteService("deleted")

	s.says(s.Ask("plan", "--color=always"), 2, "\x1b[1;31m!  node/lost", "4 of them destructive", "add spec.providerID", "local://", " -> ", "was to no instance")
	planned := s.Plan(2)
	inspecttest.Same(t, "changes to the cloud", inspecttest.InCloud(planned),
		"node/new: create the route for 10.244.2.0/24", "! route/10.244.1.0/24: delete the route", "! service/default/deleted: delete the load balancer",
		"! service/default/edited: set the backends of balancer svc-"+string(edited.UID))
	s.Check(clt.Same(planned.Warnings, []plan.Remark{}))
	s.apply(planned, "1 CreateRoute", "1 DeleteRoute", "1 DeleteBalancer", "1 SetBackends")
}

func TestAManagerDoesToVolumesExactlyWhatWasPlanned(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.addClass("disks", v1.PersistentVolumeReclaimDelete)
	attached, detached, grown, released := s.addClaim("attached", "disks"), s.addClaim("detached", "disks"), s.addClaim("grown", "disks"), s.addClaim("released", "disks")
	s.settle(s.hasDisks(4))
	s.askToAttach(detached, "a")
	s.settle(func() error { return clt.Same(s.api.Attachments.Get("detached").Status.Attached, true) })

	created := s.addClaim("created", "disks")
	s.askToAttach(attached, "a")
	s.api.Attachments.Delete("detached")
	s.bind(grown)
	s.api.Claims.Edit("grown", func(c *v1.PersistentVolumeClaim) { c.Spec.Resources.Requests = volumetest.Size("2Gi") })
	s.api.Claims.Delete("released")
	s.api.Volumes.EditStatus(volumeOf(released), func(v *v1.PersistentVolume) { v.Status.Phase = v1.VolumeReleased })

	planned := s.Plan(2)
	inspecttest.Same(t, "changes to the cloud", inspecttest.InCloud(planned),
		"pvc/default/created: create the disk "+volumeOf(created), "disk/"+s.diskOf(attached)+": attach the disk", "! disk/"+s.diskOf(detached)+": detach the disk",
		"disk/"+s.diskOf(grown)+": expand the disk", "! disk/"+s.diskOf(released)+": delete the disk")
	s.apply(planned, "1 CreateDisk", "1 AttachDisk", "1 DetachDisk", "1 GrowDisk", "1 DeleteDisk")
}

func TestTheManagersOwnConditionIsNoObstacleToASwap(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.AddService("web")
	s.settle(s.Serves("web"))
	volumetest.KindOf(t, s.Client.CoreV1().Services(metav1.NamespaceDefault)).EditStatus("web", func(service *v1.Service) {
		meta.RemoveStatusCondition(&service.Status.Conditions, "tropopause.dev/LoadBalancerReady")
	})
	s.says(s.Ask("plan"), 0, "No changes.", "its own condition on 1 Service")
}

func TestWhatCannotBeKnownIsNoGreenLight(t *testing.T) {
	s := newScene(t)
	s.AddNode("a", clt.WithPodCIDRs("10.244.0.0/24"))
	s.AddService("web")
	s.settle(s.Serves("web"))

	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{cloudapi.OpGetBalancer, cloudapi.OpListRoutes}})
	s.says(s.Ask("plan"), 3, "NOT KNOWN", "service/default/web", "listing routes", "The plan is incomplete")
	s.Cloud.Heal(t)

	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Throttle, Calls: 4, Delay: 200 * time.Millisecond})
	s.says(s.Ask("plan"), 0, "No changes.")

	s.AddService("new")
	s.Wrap = func(p clt.Provider) upstream.Interface { return clt.AsStandard(p) }
	planned := s.Plan(3)
	inspecttest.Same(t, "changes to the cloud", inspecttest.InCloud(planned), "service/default/new: create the load balancer")
	s.Check(clt.Same(planned.Unknown, []plan.Remark{{Subject: "service/default/web", Message: "the load balancer exists, and the provider local cannot tell what it would change in it"}}))
	s.Check(clt.Same(slices.Contains(planned.Skipped, plan.Remark{Subject: "cloud-volume-controller", Message: "the provider has no volumes"}), true))
}

// meddler writes to the cluster with the client that it is given.
type meddler struct {
	clt.Provider
	wrote chan<- error
}

func (m meddler) Initialize(clients upstream.ControllerClientBuilder, _ <-chan struct{}) {
	_, err := clients.ClientOrDie("meddler").CoreV1().ConfigMaps("default").Create(context.Background(), &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "state"}}, metav1.CreateOptions{})
	m.wrote <- err
}

func TestAVendorsWritesAreKeptBackAndItsLoopsDoNotRun(t *testing.T) {
	s := newScene(t)
	wrote := make(chan error, 1)
	s.Inspector.Run = func(_ string, args ...string) inspecttest.Result {
		return execute(t, ccm.NewCommand(ccm.Provider{
			Name: local.Name,
			New: func(config io.Reader) (upstream.Interface, error) {
				provider, err := local.New(config)
				return meddler{provider.(clt.Provider), wrote}, err
			},
			Controllers: []ccm.Controller{{Name: "janitor", Setup: func(context.Context, *ccm.Loop) error { return errors.New("it ran") }}},
		}), nil, args...)
	}
	s.says(s.Ask("plan"), 3, "configmap/default/state", "janitor", "cannot be rehearsed")
	s.Check(<-wrote)
}

func TestAPlanOfManyNodesCostsFewCalls(t *testing.T) {
	const nodes = 150
	s := newScene(t)
	for i := range nodes {
		s.Cloud.AddInstance(t, fmt.Sprint("n", i), clt.Zone)
		s.Register(fmt.Sprint("n", i), clt.Uninitialized, clt.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i)))
	}
	s.AddService("web")
	planned := s.Plan(2)
	count := func(summary string) int {
		return len(slices.DeleteFunc(slices.Clone(planned.Changes), func(c plan.Change) bool { return !strings.HasPrefix(c.Summary, summary) }))
	}
	s.Check(clt.Same([]int{count("create the route"), count("add spec.providerID"), count("add the condition NetworkUnavailable")}, []int{nodes, nodes, nodes}))
	// On a busy machine, fewer Nodes share each list of the routes.
	if reads := s.Cloud.Calls(t).Reads(); reads > nodes*2/3 {
		t.Errorf("%d reads: %v", reads, s.Cloud.Calls(t))
	}
}

func TestBadInputEndsACommandAtOnce(t *testing.T) {
	s := newScene(t)
	for phrase, args := range map[string][]string{
		"use table or json":            {"plan", "-o=yaml"},
		"use auto, always or never":    {"doctor", "--color=blue"},
		`unexpected argument "node/a"`: {"plan", "node/a"},
		"did you mean --delete?":       {"orphans", "--delet"},
		"--yes does nothing":           {"orphans", "--yes"},
		"give the cluster's UID":       {"orphans", "--teardown=prod"},
		"write node/NAME":              {"doctor", "service/web"},
		"there is no node/absent":      {"doctor", "Node/Absent"},
		"--cluster-cidr is required":   {"plan", "--cluster-cidr="},
		"--cloud-sweep-period is 0s":   {"orphans", "--cloud-sweep-period=0"},
		"reaching the API server":      {"plan", "--master=https://127.0.0.1:1"},
		"leave it out":                 {"orphans", "--master=https://127.0.0.1:1", "--teardown=00000000-0000-0000-0000-000000000000"},
	} {
		s.says(s.Ask(args[0], args[1:]...), 1, phrase)
	}
	s.Account = s.prefix + "node-route-controller"
	s.says(s.Ask("plan"), 1, "listing ", "forbidden")
}

func TestADeletionThatOnlyWaitsForTimeIsNoGreenLight(t *testing.T) {
	// The official Azure command line leaves out the node loop, whose lookups would fail too.
	s := newScene(t, "--controllers=*,-cloud-node")
	e := s.abandon()
	s.says(s.Ask("plan"), 0, "No changes.", "orphans --delete")
	s.says(s.Ask("plan", "--delete-orphans"), 2, "disk/"+e.lostDisk, "delete the disk", e.lostBalancer, "2 of them destructive", "seen them for 1h0m0s")

	s.Register("young", clt.WithProviderID("local://"+clt.Zone+"/i-0"), clt.Ready(v1.ConditionUnknown), clt.WithLabel(v1.LabelNodeExcludeBalancers, ""))
	s.says(s.Ask("plan"), 2, "node/young", "delete the Node")

	s.EditNodeStatus("a", clt.Ready(v1.ConditionUnknown))
	s.Wrap = func(p clt.Provider) upstream.Interface { return clt.AsStandard(p) }
	s.says(s.Ask("plan", "--controllers=-service"), 3, "node/young", "only one is deleted every")
}

func TestASelectorThatLeavesOutEveryNodeIsNoGreenLight(t *testing.T) {
	s := newScene(t)
	s.says(s.Ask("plan"), 0, "No changes.")
	s.AddNode("a")
	s.says(s.Ask("plan", "--node-selector=pool=misspelt"), 3, "NOT KNOWN", "--node-selector")
}

func TestANodeThatWouldBeDeletedLeavesNothingUnknown(t *testing.T) {
	s := newScene(t, "--node-deletion-min-age=0")
	s.AddNode("a")
	s.Register("gone", clt.Uninitialized, clt.WithProviderID("local://"+clt.Zone+"/i-0"), clt.Ready(v1.ConditionUnknown))
	s.says(s.Ask("plan"), 2, "delete the Node")
}

func TestAStatusThatDiffersFromTheCloudsIsAChange(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.AddService("stale")
	s.AddService("mode")
	s.settle(s.Serves("stale"), s.Serves("mode"))
	services := volumetest.KindOf(t, s.Client.CoreV1().Services(metav1.NamespaceDefault))
	services.EditStatus("stale", func(service *v1.Service) {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: "192.0.2.9"})
	})
	services.EditStatus("mode", func(service *v1.Service) { service.Status.LoadBalancer.Ingress[0].IPMode = nil })
	s.says(s.Ask("plan"), 2, "2 changes, 1 of them destructive")
	s.apply(s.Plan(2))
}

// starter is a provider that does more than most as it starts.
type starter struct {
	clt.Provider
	start func(kubernetes.Interface)
}

func (p starter) Initialize(clients upstream.ControllerClientBuilder, _ <-chan struct{}) {
	p.start(clients.ClientOrDie("starter"))
}

func TestWhatAProviderWritesAsItStartsHangsNothingAndShowsNoSecret(t *testing.T) {
	s := newScene(t)
	s.becomeAdmin()
	s.AddNode("a")
	for i := range 9 {
		s.AddNode(fmt.Sprint("b", i))
	}
	volumetest.KindOf(t, s.Client.CoreV1().Secrets(metav1.NamespaceDefault)).Create(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "session"}, Data: map[string][]byte{"token": []byte("old")}})
	s.Wrap = func(p clt.Provider) upstream.Interface {
		return starter{p, func(client kubernetes.Interface) {
			looptest.Must(client.CoreV1().Nodes().Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"rack":"1"}}}`), metav1.PatchOptions{}))(t)
			looptest.Must(client.CoreV1().Secrets("default").Patch(t.Context(), "session", types.MergePatchType, []byte(`{"stringData":{"token":"hunter2"},"data":{"token":null}}`), metav1.PatchOptions{}))(t)
		}}
	}
	result := s.Ask("plan", "--controllers=-cloud-node")
	if s.says(result, 2, "add the label rack", "secret/default/session", "data.token"); strings.Contains(result.Stdout, "hunter2") || strings.Contains(result.Stdout, "b2xk") {
		t.Errorf("a secret is shown: %s", result)
	}
}

func TestAnAPIServerWithNoStorageEndsEachCommand(t *testing.T) {
	s := newScene(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/version" {
			http.Error(w, "etcd has no leader", http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, `{"gitVersion": "v1.34.3"}`)
	}))
	defer server.Close()
	for command, code := range map[string]int{"plan": 1, "doctor": 2, "orphans": 1} {
		s.says(s.Ask(command, "--kubeconfig=", "--master="+server.URL), code, "the API server answers, but")
	}
}
