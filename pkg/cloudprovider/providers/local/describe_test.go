package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestOnlyAMissingOrRejectedTokenIsBlamedOnTheCredentials(t *testing.T) {
	c, p := start(t)
	ctx := t.Context()
	equal(t, "location", tropopause.Location{Region: "local", Facts: []string{"cluster ID test"}}, must(p.DescribeCloud(ctx, ""))(t))

	token := filepath.Join(t.TempDir(), "token")
	config := fmt.Sprintf("socket: %s\ntokenFile: %s\nclusterID: test\n", must(readConfig(c.Config(t)))(t).Socket, token)
	stranger := must(New(strings.NewReader(config)))(t).(*provider)
	defer stranger.cloud.Close()
	is(t, errOf(stranger.DescribeCloud(ctx, "")), tropopause.ErrCredentials, "tokenFile", token)
	is(t, os.WriteFile(token, []byte("guess"), 0o600), nil)
	is(t, errOf(stranger.DescribeCloud(ctx, "")), tropopause.ErrCredentials, "rejected")

	is(t, c.Close(), nil)
	if _, err := p.DescribeCloud(ctx, ""); err == nil || errors.Is(err, tropopause.ErrCredentials) {
		t.Errorf("with the cloud down, got %v", err)
	}
}

func TestWhatAClusterLeftIsDescribedWithoutAWriteAndThenTornDown(t *testing.T) {
	c, p := start(t)
	p.SetClusterUID("cluster-uid")
	ctx, instance, request := t.Context(), c.AddInstance(t, "node", "a"), volumeRequest()
	request.ClaimUID = "claim-uid"
	nodes := []*v1.Node{nodeOf(instance)}
	address := must(p.EnsureLoadBalancer(ctx, "", webService(), nodes))(t).Ingress[0].IP
	volume := must(p.CreateVolume(ctx, "", request))(t)
	must(p.AttachVolume(ctx, tropopause.VolumeAttachment{VolumeID: volume.ID, ProviderID: providerID(&instance)}))(t)

	heir := must(New(c.Config(t)))(t).(*provider)
	heir.SetClusterUID("cluster-uid")
	heir.Initialize(nil, ctx.Done())
	var owned []tropopause.Owned
	var bare *v1.Service
	writesNothing(t, c, func() {
		owned = must(heir.ListOwned(ctx, ""))(t)
		bare = &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: owned[0].Owner.Namespace, Name: owned[0].Owner.Name, UID: owned[0].OwnerUID}}
		equal(t, "the balancer", []tropopause.Resource{
			{Kind: "balancer", ID: "svc-1234", Detail: "address " + address + ", 1 backend, open to 0.0.0.0/0"},
			{Kind: "listener", ID: "TCP/18053", Detail: "to node port 30002"},
			{Kind: "listener", ID: "UDP/18053", Detail: "to node port 30001"},
		}, must(heir.DescribeLoadBalancer(ctx, "", bare))(t))
		equal(t, "the disk", []tropopause.Resource{{Kind: "disk", ID: volume.ID, Detail: "1Gi, zone a, attached to " + instance.ID}}, must(heir.DescribeVolume(ctx, volume.ID))(t))
		must(heir.DescribeCloud(ctx, ""))(t)
		must(heir.PlanLoadBalancer(ctx, "", webService(), nil))(t)
		must(heir.ListRoutes(ctx, ""))(t)
		must(heir.ListInstances(ctx))(t)
		must(heir.InstanceMetadata(ctx, nodes[0]))(t)
	})
	equal(t, "proofs",
		[]string{"the tags tropopause.dev/cluster-uid and tropopause.dev/service-uid", "the tags tropopause.dev/cluster-uid and tropopause.dev/claim-uid"},
		[]string{owned[0].Proof, owned[1].Proof})
	equal(t, "the balancer's age", must(c.Admin.ListBalancers(ctx))(t)[0].Created, owned[0].Created)
	equal(t, "the disk's age", must(c.Admin.ListDisks(ctx))(t)[0].Created, owned[1].Created)

	c.SetState(t, instance, cloudapi.Terminated)
	is(t, heir.EnsureLoadBalancerDeleted(ctx, "", bare), nil)
	is(t, heir.DeleteVolume(ctx, "", owned[1].ID), nil)
	equal(t, "balancers", nil, must(c.Admin.ListBalancers(ctx))(t))
	equal(t, "disks", nil, must(c.Admin.ListDisks(ctx))(t))
	equal(t, "pieces", nil, append(must(heir.DescribeLoadBalancer(ctx, "", bare))(t), must(heir.DescribeVolume(ctx, volume.ID))(t)...))
}
