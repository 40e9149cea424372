//go:build realnodes

package dashboard_test

import (
	"fmt"
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/volumetest"
)

const driver = "local.tropopause.dev"

// All that the page shows here is the work of the real loops.
func TestThePageShowsWhatTheLoopsDo(t *testing.T) {
	c := newCluster(t)
	var instances []cloudapi.Instance
	for i := range 24 {
		instances = append(instances, c.AddNodeIn(fmt.Sprintf("local-%c", 'a'+i%3), fmt.Sprint("node-", i+1),
			cloudlooptest.Uninitialized, cloudlooptest.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i+1))))
	}
	c.manage("*", "--cloud-sweep-period=1s", "--node-monitor-period=500ms", "--delete-nodes=false")
	for _, instance := range instances {
		c.Eventually("the Node is initialised", c.HasTaint(instance.Name, api.TaintExternalCloudProvider, false))
	}
	c.AddService("web")
	c.AddService("api")
	c.AddService("signalling", func(s *v1.Service) { s.Spec.Ports[0].Protocol = v1.ProtocolSCTP })
	storage := volumetest.In(t, c.Env)
	storage.Classes.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disks"}, Provisioner: driver})
	c.bindAndAttach(storage, "postgres", "node-1")
	c.bindAndAttach(storage, "uploads", "node-2")

	b := c.newBrowser()
	b.open(c.url + "#token=" + c.tokenOf(viewerAccount))
	b.shows(".overview", "Nodes ready 24 of 24", "Nodes routed 24 of 24", "Balancers ready 2 of 3", "Volumes ready 2 of 2")
	b.shows("#leader", "Leading "+hostName, "kube-system/cloud-controller-manager")
	b.shows("#loops", "cloud-node-controller No warnings", "service-lb-controller 1 warning")
	b.shows("#zones", "local-a 8 nodes · 8 routed", "local-c 8 nodes")
	b.shows("#nodes", "node-1 Ready Routed 10.244.1.0/24 local-a")
	b.shows("#balancers", "default/signalling Failed", "default/web Ready 127.")
	b.shows("#volumes", "default/postgres Attached 1Gi node-1")
	b.shows("#problems", "Failed Service default/signalling", "SCTP")

	c.Check(c.Cloud.Admin.DeleteRoute(t.Context(), cloudapi.RouteRef{Destination: netip.MustParsePrefix("10.244.5.0/24")}))
	b.shows("#repairs", "Repaired Node node-5", "Restored the route for 10.244.5.0/24")
	c.Cloud.SetState(t, instances[16], cloudapi.Stopped)
	c.Cloud.SetState(t, instances[8], cloudapi.Terminated)
	c.EditNodeStatus("node-17", cloudlooptest.Ready(v1.ConditionUnknown))
	c.EditNodeStatus("node-9", cloudlooptest.Ready(v1.ConditionUnknown))
	c.Register("stray", cloudlooptest.Uninitialized)
	b.shows("#held", "Deletion held Node node-9")
	b.shows("#problems", "No route Node node-9", "Not initialised Node stray")
	b.shows("#nodes", "node-17 Instance stopped")
	b.want(`$("#problems .state").className`, "state error")
	b.photograph("overview", 1360, 1002)
	b.photograph("whole", 1360, 2100)
	b.photograph("phone", 390, 1600)
	b.wantEveryControlNamed()

	for scheme, want := range map[string]string{"light": "rgb(243, 245, 249)", "dark": "rgb(11, 16, 28)"} {
		b.prefer(scheme)
		b.want(`getComputedStyle(document.body).backgroundColor`, want)
	}
	b.resize(390, 800)
	b.want(`document.documentElement.scrollWidth`, "390")
	b.wantNoScriptError()
}

// bindAndAttach does the core manager's part for a new claim.
func (c *cluster) bindAndAttach(storage *volumetest.Cluster, name, node string) {
	claim := storage.Claims.Create(volumetest.Claim(name, func(claim *v1.PersistentVolumeClaim) {
		claim.Spec.StorageClassName = new("disks")
		claim.Annotations = map[string]string{volumehelpers.AnnStorageProvisioner: driver, volumehelpers.AnnSelectedNode: node}
	}))
	volume := "pvc-" + string(claim.UID)
	c.WaitForEvent(name, "ProvisioningSucceeded")
	storage.Claims.Edit(name, volumetest.Naming(volume))
	storage.Claims.EditStatus(name, func(claim *v1.PersistentVolumeClaim) { claim.Status.Phase = v1.ClaimBound })
	storage.Attachments.Create(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
	})
}

func TestMarkupStaysText(t *testing.T) {
	const markup = `<img id="made" src="x" onerror="document.title='ran'"><b>bold</b> &amp; </script>`
	c := newCluster(t)
	c.AddNode("marked", cloudlooptest.WithProviderID(`local://a/"><i id="made">`))
	c.manage("service")
	now := metav1.Now()
	must(c.Client.CoreV1().Events(metav1.NamespaceSystem).Create(t.Context(), &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: "marked"},
		InvolvedObject: v1.ObjectReference{Kind: "<u>Kind</u>", Namespace: metav1.NamespaceSystem, Name: `"><s id="made">`},
		Source:         v1.EventSource{Component: "service-controller"},
		Type:           v1.EventTypeWarning, Reason: "<em>Reason</em>", Message: markup, FirstTimestamp: now, LastTimestamp: now,
	}, metav1.CreateOptions{}))(t)

	b := c.newBrowser()
	b.open(c.url + "#token=" + c.tokenOf(viewerAccount))
	for _, panel := range []string{"#problems", "#warnings"} {
		b.shows(panel, markup, `<em>Reason</em> <u>Kind</u> "><s id="made">`)
	}
	b.shows("#nodes", `"><i id="made">`)
	b.press("/<b>bold")
	b.shows("#nodes", "Nothing matches the filter.")
	b.shows("#problems", markup)
	b.want(`document.querySelectorAll("#made, main :is(img, b, u, em, script)").length`, "0")
	b.wantNoScriptError()

	// The policy has come through both proxies, and would stop a slip in the page.
	b.want(`(() => { try { $("#held").innerHTML = "<b></b>" } catch (error) { return error.name } })()`, "TypeError")
}
