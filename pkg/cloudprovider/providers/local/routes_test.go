package local

import (
	"net/netip"
	"testing"

	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestRoutesFollowANodeOntoANewInstance(t *testing.T) {
	c, p := start(t)
	ctx, old := t.Context(), c.AddInstance(t, "node", "a")
	want := []*cloudprovider.Route{
		{Name: old.ID, TargetNode: "node", DestinationCIDR: "10.0.1.0/24"},
		{Name: old.ID, TargetNode: "node", DestinationCIDR: "fd00:1::/64"},
	}
	create := func() {
		for _, route := range want {
			is(t, p.CreateRoute(ctx, "", "hint", &cloudprovider.Route{TargetNode: "node", DestinationCIDR: route.DestinationCIDR}), nil)
		}
	}
	create()
	equal(t, "routes", want, must(p.ListRoutes(ctx, ""))(t))
	writesNothing(t, c, create)

	c.AddInstance(t, "rival", "a")
	if p.CreateRoute(ctx, "", "", &cloudprovider.Route{TargetNode: "rival", DestinationCIDR: "10.0.1.0/24"}) == nil {
		t.Error("took a working route from another Node")
	}
	is(t, p.CreateRoute(ctx, "", "", &cloudprovider.Route{TargetNode: "stray", DestinationCIDR: "10.0.2.0/24"}), cloudprovider.InstanceNotFound, "stray")

	c.SetState(t, old, cloudapi.Terminated)
	blackholes := must(p.ListRoutes(ctx, ""))(t)
	equal(t, "blackholes", []bool{true, true}, []bool{blackholes[0].Blackhole, blackholes[1].Blackhole})
	replacement := c.AddInstance(t, "node", "a")
	create()
	is(t, p.DeleteRoute(ctx, "", blackholes[0]), nil)
	want[0].Name, want[1].Name = replacement.ID, replacement.ID
	equal(t, "routes after a late delete of the old one", want, must(p.ListRoutes(ctx, ""))(t))

	for range 2 {
		is(t, p.DeleteRoute(ctx, "", want[0]), nil)
	}
	equal(t, "routes after a delete", want[1:], must(p.ListRoutes(ctx, ""))(t))
}

func TestAForeignRouteIsLeftAloneEvenAsABlackhole(t *testing.T) {
	for _, tags := range []cloudapi.Tags{nil, {clusterTag: "test"}, {clusterTag: "neighbour", nodeTag: "node"}} {
		c, p := start(t)
		ctx, gateway := t.Context(), c.AddInstance(t, "gateway", "a")
		c.AddInstance(t, "node", "a")
		must(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.0.1.0/24"), InstanceID: gateway.ID, Tags: tags}))(t)
		c.SetState(t, gateway, cloudapi.Terminated)
		before := must(c.Admin.ListRoutes(ctx))(t)

		route := &cloudprovider.Route{TargetNode: "node", DestinationCIDR: "10.0.1.0/24"}
		equal(t, "our routes", nil, must(p.ListRoutes(ctx, ""))(t))
		is(t, p.CreateRoute(ctx, "", "", route), tropopause.ErrInvalidRequest, "did not make")
		is(t, p.DeleteRoute(ctx, "", route), nil)
		equal(t, "the route table", before, must(c.Admin.ListRoutes(ctx))(t))
	}
}
