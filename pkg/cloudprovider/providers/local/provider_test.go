package local

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// start returns a cloud, and a provider that reaches it over its socket.
func start(t *testing.T) (*cloudtest.Cloud, *provider) {
	c := cloudtest.Start(t)
	p := must(New(c.Config(t)))(t).(*provider)
	p.Initialize(nil, t.Context().Done())
	return c, p
}

// neighbour is the provider of another cluster in the same cloud.
func neighbour(p *provider) *provider { return &provider{cloud: p.cloud, clusterID: "neighbour"} }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		is(t, err, nil)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

// is checks what an error wraps, and what it mentions.
func is(t *testing.T, err, target error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v; want %v", err, target)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}

func diff[T any](want, got T) string {
	return cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty())
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if d := diff(want, got); d != "" {
		t.Errorf("%s (-want +got):\n%s", what, d)
	}
}

func writesNothing(t *testing.T, c *cloudtest.Cloud, do func()) {
	t.Helper()
	before := c.Calls(t).Writes()
	do()
	equal(t, "writes", 0, c.Calls(t).Writes()-before)
}

func nodeWith(name, providerID string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: providerID}}
}

func nodeOf(instance cloudapi.Instance) *v1.Node {
	return nodeWith(instance.Name, providerID(&instance))
}

func TestConfigMistakesNameTheFieldAndTheFix(t *testing.T) {
	const good = "socket: /nowhere/cloud.sock\ntokenFile: /nowhere/provider.token\nclusterID: demo\n"
	for want, config := range map[string]io.Reader{
		"set --cloud-config":                                 nil,
		"provider.token; clusterID must be set":              strings.NewReader(""),
		"socket must be the absolute path":                   strings.NewReader(strings.Replace(good, "/nowhere/", "", 1)),
		`line 4: sockets: unknown field; did you mean "sock`: strings.NewReader(good + "sockets: x"),
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	cloud := must(New(strings.NewReader("\ufeffSocket: /nowhere/cloud.sock\r\nTOKENFILE: /nowhere/token\r\nclusterId: ' 007 '\r\n")))(t)
	equal(t, "cluster ID", "007", cloud.(*provider).clusterID)
}

func TestMetadataIsFoundByProviderIDOrElseByName(t *testing.T) {
	c, p := start(t)
	instance := c.AddInstance(t, "node-1", "zone-a")
	want := &cloudprovider.InstanceMetadata{
		ProviderID: "local://zone-a/" + instance.ID, InstanceType: "standard", Zone: "zone-a", Region: "local",
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: instance.Addresses[0].String()}, {Type: v1.NodeHostName, Address: "node-1"}},
	}
	equal(t, "by name", want, must(p.InstanceMetadata(t.Context(), nodeWith("node-1", "")))(t))
	equal(t, "by ID", want, must(p.InstanceMetadata(t.Context(), nodeWith("other-name", want.ProviderID)))(t))
	is(t, errOf(p.InstanceMetadata(t.Context(), nodeWith("stray", ""))), cloudprovider.InstanceNotFound, "stray")
	c.SetState(t, instance, cloudapi.Terminated)
	is(t, errOf(p.InstanceMetadata(t.Context(), nodeOf(instance))), cloudprovider.InstanceNotFound, want.ProviderID)
}

func TestInstanceStates(t *testing.T) {
	c, p := start(t)
	in := func(state cloudapi.InstanceState) *v1.Node {
		instance := c.AddInstance(t, string(state), "a")
		c.SetState(t, instance, state)
		return nodeOf(instance)
	}
	for _, test := range []struct {
		node             *v1.Node
		state            tropopause.InstanceState
		exists, shutdown bool
	}{
		{in(cloudapi.Running), tropopause.InstanceRunning, true, false},
		{in(cloudapi.Stopped), tropopause.InstanceStopped, true, true},
		{in(cloudapi.Terminated), tropopause.InstanceTerminated, false, false},
		// The name may be that of a new instance that is not visible yet.
		{nodeWith("terminated", ""), tropopause.InstanceUnknown, false, false},
		{nodeWith("running", "local://a/i-unknown"), tropopause.InstanceUnknown, false, false},
	} {
		shutdown, _ := p.InstanceShutdown(t.Context(), test.node)
		equal(t, test.node.Name+" "+test.node.Spec.ProviderID,
			[]any{test.state, test.exists, test.shutdown},
			[]any{must(p.InstanceState(t.Context(), test.node))(t), must(p.InstanceExists(t.Context(), test.node))(t), shutdown})
	}
}

func TestAForeignNodeIsAnErrorNeverGone(t *testing.T) {
	c, p := start(t)
	theirs := must(c.Admin.CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: "theirs", Zone: "a", Tags: cloudapi.Tags{clusterTag: "neighbour"}}))(t)
	for _, id := range []string{"aws:///us-east-1a/i-0abc", "a/i-1", "local://", "local://a/", "local://a/b/c", providerID(&theirs)} {
		is(t, errOf(p.InstanceExists(t.Context(), nodeWith("node", id))), tropopause.ErrInvalidRequest)
	}
	equal(t, "lookups", 1, c.Calls(t).Reads())
}

func TestNoFailurePassesForAbsenceOrSuccess(t *testing.T) {
	c, p := start(t)
	ctx, node, service := t.Context(), nodeOf(c.AddInstance(t, "node", "a")), webService()
	route := &cloudprovider.Route{TargetNode: "node", DestinationCIDR: "10.0.0.0/24"}
	attachment := tropopause.VolumeAttachment{VolumeID: "disk-1", ProviderID: node.Spec.ProviderID}
	callAll := func() []error {
		_, _, getErr := p.GetLoadBalancer(ctx, "", service)
		return []error{
			errOf(p.InstanceExists(ctx, node)), errOf(p.InstanceShutdown(ctx, node)), errOf(p.InstanceMetadata(ctx, node)),
			getErr, errOf(p.EnsureLoadBalancer(ctx, "", service, nil)), p.UpdateLoadBalancer(ctx, "", service, nil), p.EnsureLoadBalancerDeleted(ctx, "", service),
			errOf(p.ListRoutes(ctx, "")), p.CreateRoute(ctx, "", "", route), p.DeleteRoute(ctx, "", route),
			errOf(p.CreateVolume(ctx, "", volumeRequest())), p.DeleteVolume(ctx, "", "disk-1"),
			errOf(p.AttachVolume(ctx, attachment)), p.DetachVolume(ctx, attachment),
			errOf(p.ListInstances(ctx)), errOf(p.ListOwned(ctx, "")), errOf(p.PlanLoadBalancer(ctx, "", service, nil)), p.RetainVolume(ctx, "", "disk-1"),
			errOf(p.DescribeCloud(ctx, "")), errOf(p.DescribeLoadBalancer(ctx, "", service)), errOf(p.DescribeVolume(ctx, "disk-1")),
		}
	}
	assertDoubt := func(retryAfter time.Duration) {
		t.Helper()
		for i, err := range callAll() {
			var delay time.Duration
			if retry, ok := errors.AsType[*api.RetryError](err); ok {
				delay = retry.RetryAfter()
			} else if throttled, ok := errors.AsType[*tropopause.ThrottledError](err); ok {
				delay = throttled.RetryAfter
			}
			final := errors.Is(err, cloudprovider.InstanceNotFound) || errors.Is(err, cloudprovider.DiskNotFound) ||
				errors.Is(err, tropopause.ErrInvalidRequest) || errors.Is(err, tropopause.ErrExhausted)
			if err == nil || final || delay != retryAfter {
				t.Errorf("call %d: got %v, retry after %s; want doubt, retry after %s", i, err, delay, retryAfter)
			}
		}
	}
	for _, test := range []struct {
		fault      cloudapi.Fault
		retryAfter time.Duration
	}{
		{cloudapi.Fault{Kind: cloudapi.Fail}, 0},
		{cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.Unauthorized}, 0},
		{cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.InProgress}, time.Second},
		{cloudapi.Fault{Kind: cloudapi.Throttle, Delay: 2 * time.Minute}, 2 * time.Minute},
	} {
		c.Inject(t, test.fault)
		assertDoubt(test.retryAfter)
		c.Heal(t)
	}
	is(t, c.Close(), nil)
	assertDoubt(0)
}

func TestAFaultAtAnyCallDoublesAndLeaksNothing(t *testing.T) {
	for _, kind := range []cloudapi.FaultKind{cloudapi.LoseReply, cloudapi.Empty} {
		for _, operation := range []cloudapi.Operation{
			cloudapi.OpGetInstance, cloudapi.OpGetBalancer, cloudapi.OpCreateBalancer, cloudapi.OpDeleteBalancer,
			cloudapi.OpGetRoute, cloudapi.OpCreateRoute, cloudapi.OpDeleteRoute,
			cloudapi.OpGetDisk, cloudapi.OpCreateDisk, cloudapi.OpAttachDisk, cloudapi.OpDetachDisk, cloudapi.OpDeleteDisk,
		} {
			if kind == cloudapi.LoseReply || operation.IsRead() {
				t.Run(string(kind)+" at "+string(operation), func(t *testing.T) {
					liveAndDie(t, cloudapi.Fault{Kind: kind, Operations: []cloudapi.Operation{operation}, Calls: 1})
				})
			}
		}
	}
}

// liveAndDie makes one resource of each kind, makes it again as after a restart,
// and removes it. Each step meets the fault, and is repeated if it fails.
func liveAndDie(t *testing.T, fault cloudapi.Fault) {
	c, p := start(t)
	ctx, node, service := t.Context(), nodeOf(c.AddInstance(t, "node", "a")), webService()
	route := &cloudprovider.Route{TargetNode: "node", DestinationCIDR: "10.0.0.0/24"}
	attachment := tropopause.VolumeAttachment{ProviderID: node.Spec.ProviderID}
	run := func(steps ...func() error) []int {
		for _, step := range steps {
			c.Inject(t, fault)
			err := step()
			c.Heal(t)
			if err != nil {
				is(t, step(), nil)
			}
		}
		return []int{len(must(c.Admin.ListBalancers(ctx))(t)), len(must(c.Admin.ListRoutes(ctx))(t)), len(must(c.Admin.ListDisks(ctx))(t))}
	}
	for range 2 {
		equal(t, "made", []int{1, 1, 1}, run(
			func() error { return errOf(p.EnsureLoadBalancer(ctx, "", service, []*v1.Node{node})) },
			func() error { return p.CreateRoute(ctx, "", "", route) },
			func() error {
				volume, err := p.CreateVolume(ctx, "", volumeRequest())
				if err == nil {
					attachment.VolumeID = volume.ID
				}
				return err
			},
			func() error { return errOf(p.AttachVolume(ctx, attachment)) },
		))
	}
	equal(t, "left", []int{0, 0, 0}, run(
		func() error { return p.EnsureLoadBalancerDeleted(ctx, "", service) },
		func() error { return p.DeleteRoute(ctx, "", route) },
		func() error { return p.DetachVolume(ctx, attachment) },
		func() error { return p.DeleteVolume(ctx, "", attachment.VolumeID) },
	))
}
