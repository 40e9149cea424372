package localcloud_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
)

func providerClient(t *testing.T, c *cloudtest.Cloud) *cloudapi.Client {
	client := cloudapi.NewClient(c.ProviderEndpoint())
	t.Cleanup(client.Close)
	return client
}

func TestATokenIsNeededAndAProvidersCannotSetFaults(t *testing.T) {
	c := cloudtest.Start(t)
	fails(t, providerClient(t, c).ClearFaults(t.Context()), cloudapi.Unauthorized, "administrator")
	for _, token := range []string{"", "wrong"} {
		at := c.ProviderEndpoint()
		at.TokenFile = filepath.Join(t.TempDir(), "token")
		succeeds(t, os.WriteFile(at.TokenFile, []byte(token), 0o600))
		fails(t, errOf(cloudapi.NewClient(at).ListInstances(t.Context())), cloudapi.Unauthorized, "rejected")
	}
}

func TestAFaultMeetsOnlyItsOperationsAndCalls(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	provider := providerClient(t, c)
	c.Inject(t, cloudapi.Fault{Kind: cloudapi.Throttle, Operations: []cloudapi.Operation{cloudapi.OpListRoutes}, Calls: 2, Delay: time.Minute})

	must(provider.ListDisks(ctx))(t)
	must(c.Admin.ListRoutes(ctx))(t)
	for range 2 {
		refusal, _ := errors.AsType[*cloudapi.Error](errOf(provider.ListRoutes(ctx)))
		if refusal == nil || refusal.Code != cloudapi.Throttled || refusal.RetryAfter != time.Minute {
			t.Fatalf("got %+v", refusal)
		}
	}
	must(provider.ListRoutes(ctx))(t)
	must(provider.CreateInstance(ctx, cloudapi.InstanceSpec{Name: "node", Zone: "a"}))(t)

	calls := c.Calls(t)
	equal(t, "calls", cloudapi.Calls{cloudapi.OpListDisks: 1, cloudapi.OpListRoutes: 3, cloudapi.OpCreateInstance: 1}, calls)
	equal(t, "reads and writes", []int{4, 1}, []int{calls.Reads(), calls.Writes()})
}

func TestAFailedCallDoesNothingButOneWhoseReplyIsLostDoes(t *testing.T) {
	for kind, created := range map[cloudapi.FaultKind]int{cloudapi.Fail: 0, cloudapi.LoseReply: 1} {
		c := cloudtest.Start(t)
		c.Inject(t, cloudapi.Fault{Kind: kind})
		fails(t, errOf(providerClient(t, c).CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: "node", Zone: "a"})), cloudapi.Internal, "injected")
		equal(t, string(kind), created, len(must(c.Admin.ListInstances(t.Context()))(t)))
	}
}

func TestLagAndEmptyHideFromReads(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	provider, instance := providerClient(t, c), c.AddInstance(t, "node", "a")
	for _, fault := range []cloudapi.Fault{{Kind: cloudapi.Empty}, {Kind: cloudapi.Lag, Delay: time.Hour}} {
		c.Inject(t, fault)
		equal(t, "instances", 0, len(must(provider.ListInstances(ctx))(t)))
		fails(t, errOf(provider.GetInstance(ctx, cloudapi.Ref{ID: instance.ID})), cloudapi.NotFound, "")
		succeeds(t, provider.SetInstanceState(ctx, instance.ID, cloudapi.Stopped))
		c.Heal(t)
	}
	c.Inject(t, cloudapi.Fault{Kind: cloudapi.Lag, Delay: time.Nanosecond})
	equal(t, "instances older than the lag", 1, len(must(provider.ListInstances(ctx))(t)))
}

func TestAHeldCallEndsWhenTheCallerGivesUpOrTheHangIsCleared(t *testing.T) {
	c := cloudtest.Start(t)
	provider := providerClient(t, c)
	// hold returns once the cloud has the call and has done nothing with it.
	hold := func(ctx context.Context, fault cloudapi.Fault, name string) <-chan error {
		c.Heal(t)
		c.Inject(t, fault)
		before, done := c.Calls(t).Writes(), make(chan error, 1)
		go func() { done <- errOf(provider.CreateInstance(ctx, cloudapi.InstanceSpec{Name: name, Zone: "a"})) }()
		eventually(t, "the call arrives", func() bool { return c.Calls(t).Writes() > before })
		fails(t, errOf(c.Admin.GetInstance(t.Context(), cloudapi.Ref{Name: name})), cloudapi.NotFound, name)
		return done
	}

	for _, fault := range []cloudapi.Fault{{Kind: cloudapi.Hang}, {Kind: cloudapi.Latency, Delay: time.Hour}} {
		ctx, cancel := context.WithCancel(t.Context())
		done := hold(ctx, fault, string(fault.Kind))
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", fault.Kind, err)
		}
	}
	done := hold(t.Context(), cloudapi.Fault{Kind: cloudapi.Hang}, "released")
	c.Heal(t)
	succeeds(t, <-done)
}
