package azure

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/connect"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/disks"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
	"github.com/tropopause/tropopause/test/armsim"
)

// providerOn reaches nothing but the simulator.
func providerOn(t *testing.T, cloud *azuretest.Cloud, changes ...map[string]any) (*provider, error) {
	for _, variable := range []string{"AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"} {
		t.Setenv(variable, "")
	}
	made, err := newWith(bytes.NewReader(cloud.Config(changes...)), connect.Options{Transport: cloud.HTTPClient()})
	if err != nil {
		return nil, err
	}
	p := made.(*provider)
	p.SetClusterUID("cluster-uid")
	p.Initialize(nil, t.Context().Done())
	return p, nil
}

func TestTheCloudIsLocatedUnderEveryRoleAndFaultsAreToldApart(t *testing.T) {
	cloud := azuretest.Start(t)
	locate := func(changes map[string]any) (cloudprovider.Location, error) {
		p, err := providerOn(t, cloud, changes)
		if err != nil {
			return cloudprovider.Location{}, err
		}
		return p.DescribeCloud(t.Context(), clusterName)
	}
	for _, needs := range [][]role.Need{machines.Needs, balancer.Needs, disks.Needs, balancer.Needs[:1], disks.Needs[:1]} {
		cloud.AllowOnly(needs)
		want := cloudprovider.Location{Region: azuretest.Location, Facts: []string{"subscription " + cloud.Subscription, "resource group sim-rg", "sign-in with a client secret"}}
		if err := cloudlooptest.Same(looptest.Must(locate(nil))(t), want); err != nil {
			t.Error(err)
		}
	}
	for _, c := range []struct {
		changes     map[string]any
		needs       []role.Need
		status      int
		says        string
		credentials bool
	}{
		{changes: map[string]any{"resourceGroup": "elsewhere"}, says: "no resource group elsewhere: check"},
		{changes: map[string]any{"subscriptionId": "99999999-9999-9999-9999-999999999999"}, says: "check subscriptionId"},
		{needs: routes.Needs, says: "a role with Microsoft.Compute/virtualMachines/read"},
		{status: http.StatusInsufficientStorage, says: "reading virtualMachines"},
		{status: http.StatusUnauthorized, says: "rejects the credentials", credentials: true},
		{changes: map[string]any{"aadClientSecret": "wrong"}, says: "the secret is wrong", credentials: true},
		{changes: map[string]any{"aadClientSecret": nil}, says: "there are no credentials", credentials: true},
	} {
		if cloud.AllowOnly(machines.Needs); c.needs != nil {
			cloud.AllowOnly(c.needs)
		}
		if c.status != 0 {
			cloud.Once(http.MethodGet, "virtualMachines", armsim.Fault{When: armsim.Before, Status: c.status})
		}
		if _, err := locate(c.changes); err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, cloudprovider.ErrCredentials) != c.credentials {
			t.Errorf("got %v; want %q, with credentials=%v", err, c.says, c.credentials)
		}
	}

	p := looptest.Must(providerOn(t, cloud))(t)
	cloud.Close()
	if _, err := p.DescribeCloud(t.Context(), clusterName); err == nil || errors.Is(err, cloudprovider.ErrCredentials) {
		t.Errorf("with the cloud down, got %v", err)
	}
}

func TestWhatAClusterMadeIsReadWithoutAWriteAndThenTornDown(t *testing.T) {
	ctx, cloud, began := t.Context(), azuretest.Start(t), time.Now().Truncate(time.Second)
	cloud.AllowOnly(machines.Needs, routes.Needs, balancer.Needs, disks.Needs)
	before := cloud.Snapshot()
	vm, set := cloud.AddVM("vm"), cloud.AddUniformSet("set", 2)
	nodes, store := azuretest.Nodes(append(set.Machines, vm)...), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, node := range nodes {
		looptest.Must(0, store.Add(node))(t)
	}
	inCluster := func() *provider {
		p := looptest.Must(providerOn(t, cloud))(t)
		p.rebuild(func(c *cluster) { c.nodes, c.synced = corelisters.NewNodeLister(store), func() bool { return true } })
		return p
	}
	maker := inCluster()
	var services []*v1.Service
	for i, key := range []string{"azure-disable-tcp-reset", "azure-load-balancer-internal", "azure-disable-load-balancer-floating-ip"} {
		service := &v1.Service{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: fmt.Sprint("s", i), UID: types.UID(fmt.Sprintf("%08d-0000-4000-8000-000000000000", i)),
				Annotations: map[string]string{annotation.Prefix + key: "true"},
			},
			Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: int32(30000 + i)}}},
		}
		looptest.Must(maker.EnsureLoadBalancer(ctx, clusterName, service, nodes))(t)
		services = append(services, service)
	}
	volume := looptest.Must(maker.CreateVolume(ctx, clusterName, cloudprovider.VolumeRequest{
		Name: "pvc-1", Bytes: 1 << 30, Claim: types.NamespacedName{Namespace: "default", Name: "data"}, ClaimUID: "claim-uid",
	}))(t)
	looptest.Must(maker.AttachVolume(ctx, cloudprovider.VolumeAttachment{VolumeID: volume.ID, ProviderID: vm.ProviderID()}))(t)

	cloud.ResetCalls()
	reader, planning := inCluster(), cloudprovider.WithForesight(ctx, func(cloudprovider.Resource, cloudprovider.Change) {})
	looptest.Must(reader.DescribeCloud(planning, clusterName))(t)
	looptest.Must(reader.ListInstances(planning))(t)
	looptest.Must(reader.ListRoutes(planning, clusterName))(t)
	for i, node := range nodes {
		looptest.Must(reader.InstanceMetadata(planning, node))(t)
		looptest.Must(reader.InstanceState(planning, node))(t)
		_, _, masksErr := reader.NodeCIDRMasks(planning, node)
		_, _, getErr := reader.GetLoadBalancer(planning, clusterName, services[i])
		looptest.Must(0, errors.Join(masksErr, getErr))(t)
		services[i].Spec.Ports[0].Port++
		if plan := looptest.Must(reader.PlanLoadBalancer(planning, clusterName, services[i], nodes))(t); len(plan) == 0 {
			t.Errorf("nothing is planned for %s", services[i].Name)
		}
	}
	disk := looptest.Must(reader.DescribeVolume(planning, volume.ID))(t)
	if len(disk) != 1 || disk[0].Detail != "1Gi, StandardSSD_LRS, no zone, attached to vm" {
		t.Errorf("the disk is %v", disk)
	}
	heir := looptest.Must(providerOn(t, cloud))(t)
	owned := looptest.Must(heir.ListOwned(planning, clusterName))(t)
	cloud.WantNoWrites()
	// The disk is found even if the cluster's group is gone.
	if left := looptest.Must(looptest.Must(providerOn(t, cloud, map[string]any{"resourceGroup": "gone"}))(t).ListOwned(ctx, clusterName))(t); len(left) != 1 {
		t.Errorf("without its group, the cluster owns %+v", left)
	}

	cloud.DeleteMachine(vm)
	cloud.DeleteSet(set)
	for _, o := range owned {
		if o.Created.Before(began) || !strings.Contains(o.Proof, "tropopause.dev-") {
			t.Errorf("no age or no proof: %+v", o)
		}
		if o.Kind == cloudprovider.OwnedVolume {
			looptest.Must(0, heir.DeleteVolume(ctx, clusterName, o.ID))(t)
			continue
		}
		bare := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.Owner.Namespace, Name: o.Owner.Name, UID: o.OwnerUID}}
		if pieces := looptest.Must(heir.DescribeLoadBalancer(ctx, clusterName, bare))(t); len(pieces) < 5 {
			t.Errorf("the pieces of %s are %v", o.ID, pieces)
		}
		// It removes all that it sees, and then asks for time in which more could show.
		if err := heir.EnsureLoadBalancerDeleted(ctx, clusterName, bare); !strings.Contains(fmt.Sprint(err), "the last leader") {
			t.Errorf("a new leader's deletion gives %v", err)
		}
	}
	cloud.WantUnchanged(before)
}

func TestAKindThatMayNotBeListedIsNamed(t *testing.T) {
	cloud := azuretest.Start(t)
	for kind, needs := range map[string][]role.Need{"disks": balancer.Needs, "balancers": disks.Needs} {
		cloud.AllowOnly(needs)
		var heard []string
		ctx := cloudprovider.WithNotices(t.Context(), func(n cloudprovider.Notice) { heard = append(heard, n.Message) })
		looptest.Must(looptest.Must(providerOn(t, cloud))(t).ListOwned(ctx, clusterName))(t)
		if len(heard) != 1 || !strings.HasPrefix(heard[0], kind+" could not be listed") {
			t.Errorf("without %s, heard %q", kind, heard)
		}
	}
}
