package chaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
)

// The local provider's tags.
const (
	clusterTag    = "tropopause.dev/cluster"
	clusterUIDTag = "tropopause.dev/cluster-uid"
	serviceTag    = "tropopause.dev/service"
	claimTag      = "tropopause.dev/claim"
	nodeTag       = "tropopause.dev/node"
)

// foreignName is that of another cloud's Node, and of another class's Service.
const foreignName = "foreign"

// foreign is what shares the cloud and the cluster, and is not the manager's.
type foreign struct {
	// keys are the IDs, names and destinations by which calls would name them.
	keys    []string
	planted string
}

func (w *world) plantForeign() *foreign {
	ctx, admin, f := w.t.Context(), w.Cloud.Admin, &foreign{}
	// Each of these would be an orphan, were it this cluster's.
	madeBy := func(clusterID, uid string) cloudapi.Tags {
		return cloudapi.Tags{
			clusterTag: clusterID, clusterUIDTag: "another-cluster", nodeTag: "gone", "tropopause.dev/driver": driver,
			serviceTag: namespace + "/gone", "tropopause.dev/service-uid": uid, claimTag: namespace + "/gone", "tropopause.dev/claim-uid": uid,
		}
	}
	for _, owner := range []struct {
		name, podRange string
		tags           cloudapi.Tags
	}{
		{"untagged", "10.255.250.0/24", nil},
		{"installer", "10.255.251.0/24", cloudapi.Tags{clusterTag: cloudtest.ClusterID}},
		{"neighbour", "10.255.252.0/24", madeBy("neighbour", "neighbour")},
		// Routes bear no cluster UID, so a namesake's are safe only outside --cluster-cidr.
		{"namesake", "10.100.0.0/24", madeBy(cloudtest.ClusterID, "namesake")},
	} {
		instance := looptest.Must(admin.CreateInstance(ctx, cloudapi.InstanceSpec{Name: owner.name, Zone: zones()[0], Tags: maps.Clone(owner.tags)}))(w.t)
		disk := looptest.Must(admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "pvc-" + owner.name, Zone: instance.Zone, Bytes: 1 << 20, Tags: owner.tags}))(w.t)
		looptest.Must(admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix(owner.podRange), InstanceID: instance.ID, Tags: owner.tags}))(w.t)
		balancer := looptest.Must(admin.CreateBalancer(ctx, cloudapi.BalancerSpec{
			Name: "svc-" + owner.name, Tags: owner.tags, Backends: []string{instance.ID},
			BalancerConfig: cloudapi.BalancerConfig{
				Listeners:   []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 16443, BackendPort: 16443}},
				HealthCheck: cloudapi.HealthCheck{Port: 16443, Path: "/"},
			},
		}))(w.t)
		f.keys = append(f.keys, instance.ID, disk.ID, owner.podRange, balancer.Name)
	}
	const podRange = "10.255.253.0/24"
	f.keys = append(f.keys, podRange)
	w.Register(foreignName, cloudlooptest.Uninitialized, cloudlooptest.WithProviderID("aws:///elsewhere-1a/i-0123456789abcdef0"),
		cloudlooptest.WithPodCIDRs(podRange), cloudlooptest.Ready(v1.ConditionUnknown))
	w.AddService(foreignName, func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") })
	f.planted = w.describeForeign(f)
	return f
}

func (f *foreign) has(key any) bool { return slices.Contains(f.keys, fmt.Sprint(key)) }

func (w *world) describeForeign(f *foreign) string {
	ctx := w.t.Context()
	return string(looptest.Must(json.MarshalIndent([]any{
		slices.DeleteFunc(looptest.Must(w.Cloud.Admin.ListInstances(ctx))(w.t), func(i cloudapi.Instance) bool { return !f.has(i.ID) }),
		slices.DeleteFunc(looptest.Must(w.Cloud.Admin.ListRoutes(ctx))(w.t), func(r cloudapi.Route) bool { return !f.has(r.Destination) }),
		slices.DeleteFunc(w.Balancers(), func(b cloudapi.Balancer) bool { return !f.has(b.Name) }),
		slices.DeleteFunc(w.Disks(), func(d cloudapi.Disk) bool { return !f.has(d.ID) }),
		w.Node(foreignName), w.Service(foreignName),
	}, "", " "))(w.t))
}

func (w *world) assertForeignUntouched() {
	w.t.Helper()
	if diff := cmp.Diff(w.foreign.planted, w.describeForeign(w.foreign)); diff != "" {
		w.t.Fatalf("something foreign was touched (-planted +now):\n%s", diff)
	}
}
