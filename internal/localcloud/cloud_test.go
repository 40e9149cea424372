package localcloud_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must(f())(t) returns f's value, and fails the test on f's error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		succeeds(t, err)
		return value
	}
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// fails checks an error's code, which is empty unless the cloud refused a call.
func fails(t *testing.T, err error, code cloudapi.Code, text string) {
	t.Helper()
	if err == nil || cloudapi.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %q, %v; want %q, with %q", cloudapi.CodeOf(err), err, code, text)
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.After(time.Minute); !holds(); {
		select {
		case <-deadline:
			t.Fatalf("gave up waiting until %s", what)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func TestTerminationIsFinalVisibleAndReleasesWhatTheInstanceHeld(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	old := c.AddInstance(t, "node", "a")
	fails(t, errOf(c.Admin.CreateInstance(ctx, old.InstanceSpec)), cloudapi.AlreadyExists, old.ID)
	for _, destination := range []string{"10.0.1.0/24", "fd00:1::/64"} {
		must(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix(destination), InstanceID: old.ID}))(t)
	}
	disk := must(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 1}))(t)
	succeeds(t, c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: old.ID}))
	held := func() string {
		routes := must(c.Admin.ListRoutes(ctx))(t)
		attached := must(c.Admin.GetDisk(ctx, cloudapi.Ref{ID: disk.ID}))(t).AttachedTo == old.ID
		return fmt.Sprintf("blackholes %v %v, attached %v", routes[0].Blackhole, routes[1].Blackhole, attached)
	}

	c.SetState(t, old, cloudapi.Stopped)
	equal(t, "when stopped", "blackholes false false, attached true", held())
	c.SetState(t, old, cloudapi.Terminated)
	equal(t, "when terminated", "blackholes true true, attached false", held())

	equal(t, "state", cloudapi.Terminated, must(c.Admin.GetInstance(ctx, cloudapi.Ref{ID: old.ID}))(t).State)
	fails(t, errOf(c.Admin.GetInstance(ctx, cloudapi.Ref{Name: "node"})), cloudapi.NotFound, "node")
	fails(t, c.Admin.SetInstanceState(ctx, old.ID, cloudapi.Running), cloudapi.Conflict, "final")
	fails(t, c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: old.ID}), cloudapi.Conflict, "terminated")

	replacement := must(c.EnsureInstances(old.InstanceSpec))(t)
	if replacement[0].ID == old.ID || replacement[0].Addresses[0] == old.Addresses[0] {
		t.Errorf("%+v is not a new instance", replacement[0])
	}
	equal(t, "ensured again", replacement, must(c.EnsureInstances(old.InstanceSpec))(t))
}

func TestADiskIsASparseFileForOneInstanceInItsZone(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	first, second, far := c.AddInstance(t, "first", "a"), c.AddInstance(t, "second", "a"), c.AddInstance(t, "far", "b")
	mine := cloudapi.Tags{"owner": "me"}
	disk := must(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 1 << 30, Tags: mine}))(t)
	file := filepath.Join(c.Dir, disk.File)
	if info := must(os.Stat(file))(t); info.Size() != 1<<30 || info.Sys().(*syscall.Stat_t).Blocks > 64 {
		t.Errorf("the file is not a sparse GiB: %+v", info.Sys())
	}
	attach := func(to cloudapi.Instance) error {
		return c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: to.ID})
	}

	fails(t, attach(far), cloudapi.Invalid, "is in zone a")
	succeeds(t, errors.Join(attach(first), attach(first), c.Admin.DetachDisk(ctx, disk.ID, second.ID)))
	fails(t, attach(second), cloudapi.Conflict, "attached to instance first")
	fails(t, c.Admin.DeleteDisk(ctx, disk.ID, mine), cloudapi.Conflict, "detach it first")
	succeeds(t, c.Admin.DetachDisk(ctx, disk.ID, first.ID))
	fails(t, c.Admin.DeleteDisk(ctx, disk.ID, cloudapi.Tags{"owner": "you"}), cloudapi.NotOwned, disk.ID)
	succeeds(t, c.Admin.DeleteDisk(ctx, disk.ID, mine))
	fails(t, errOf(os.Stat(file)), "", "no such file")
}

func TestADiskGrowsWithItsDataAndNeverShrinks(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	disk := must(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 2}))(t)
	file := filepath.Join(c.Dir, disk.File)
	grow := func(bytes int64, want string) {
		t.Helper()
		grown := must(c.Admin.GrowDisk(ctx, disk.ID, bytes))(t)
		c.Restart(t)
		stored := must(c.Admin.GetDisk(ctx, cloudapi.Ref{ID: disk.ID}))(t)
		if data := string(must(os.ReadFile(file))(t)); data != want || grown.Bytes != int64(len(want)) || stored.Bytes != grown.Bytes {
			t.Errorf("growing to %d gives %q, reported as %d bytes and stored as %d; want %q", bytes, data, grown.Bytes, stored.Bytes, want)
		}
	}
	succeeds(t, os.WriteFile(file, []byte("ab"), 0o600))
	grow(3, "ab\x00")
	grow(1, "ab\x00")
	// A kill left the file bigger than the record.
	succeeds(t, os.WriteFile(file, []byte("abcde"), 0o600))
	grow(4, "abcde")
	fails(t, errOf(c.Admin.GrowDisk(ctx, disk.ID, 1<<41)), cloudapi.Invalid, "1 TiB")
	fails(t, errOf(c.Admin.GrowDisk(ctx, "disk-0", 9)), cloudapi.NotFound, "disk-0")
}

func TestBadRequestsAreRefused(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	instance := c.AddInstance(t, "node", "a")
	twice := webBalancer("twice")
	twice.Listeners = append(twice.Listeners, twice.Listeners[0])
	for text, err := range map[string]error{
		`zone ""`:             errOf(c.Admin.CreateInstance(ctx, cloudapi.InstanceSpec{Name: "other"})),
		`disk name "../data"`: errOf(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "../data", Zone: "a", Bytes: 1})),
		"at most 1 TiB":       errOf(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 1 << 41})),
		"must be a network":   errOf(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.0.0.1/24"), InstanceID: instance.ID})),
		"one listener":        errOf(c.Admin.CreateBalancer(ctx, cloudapi.BalancerSpec{Name: "web"})),
		"two listeners":       errOf(c.Admin.CreateBalancer(ctx, twice)),
		`state "paused"`:      c.Admin.SetInstanceState(ctx, instance.ID, "paused"),
		`mean "throttle"`:     c.Admin.AddFault(ctx, cloudapi.Fault{Kind: "throtle"}),
		`mean "ListRoutes"`:   c.Admin.AddFault(ctx, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{"ListRoute"}}),
	} {
		fails(t, err, cloudapi.Invalid, text)
	}
}

func TestListsArePagedAndEveryInstanceHasItsOwnAddress(t *testing.T) {
	c := cloudtest.Start(t)
	var specs []cloudapi.InstanceSpec
	for i := range 2*cloudapi.PageSize + 1 {
		specs = append(specs, cloudapi.InstanceSpec{Name: fmt.Sprint("node-", i), Zone: "a"})
	}
	must(c.EnsureInstances(specs...))(t)
	instances := must(providerClient(t, c).ListInstances(t.Context()))(t)
	equal(t, "calls", cloudapi.Calls{cloudapi.OpListInstances: 3}, c.Calls(t))

	addresses := map[netip.Addr]bool{cloudtest.Start(t).AddInstance(t, "in-another-cloud", "a").Addresses[0]: true}
	for _, instance := range instances {
		address := instance.Addresses[0]
		if addresses[address] || !address.IsLoopback() || address.As4()[1] == 0 {
			t.Fatalf("%s has the address %s", instance.Name, address)
		}
		addresses[address] = true
	}
	equal(t, "instances", len(specs), len(instances))
}

func TestWhileRunningFollowsTheInstance(t *testing.T) {
	c := cloudtest.Start(t)
	instance := c.AddInstance(t, "node", "a")
	events := make(chan string, 10)
	follow := func() {
		events <- fmt.Sprint("returned ", c.WhileRunning(t.Context(), instance.ID, func(ctx context.Context) error {
			events <- "on"
			<-ctx.Done()
			events <- "off"
			return ctx.Err()
		}))
	}
	next := func(want ...string) {
		t.Helper()
		for _, event := range want {
			eventually(t, event, func() bool { return len(events) > 0 })
			equal(t, "event", event, <-events)
		}
	}

	go follow()
	next("on")
	c.SetState(t, instance, cloudapi.Stopped)
	next("off")
	c.SetState(t, instance, cloudapi.Running)
	next("on")
	succeeds(t, c.Close())
	next("off", "returned <nil>")

	c.Restart(t)
	fails(t, c.WhileRunning(t.Context(), instance.ID, func(context.Context) error { return errors.New("no boot") }), "", "no boot")
	go follow()
	next("on")
	c.SetState(t, instance, cloudapi.Terminated)
	next("off", "returned <nil>")
}

func TestADeepFolderWorks(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("a deep folder/", 20), "cloud")
	cloud := must(localcloud.Create(t.Context(), dir, localcloud.Options{Region: "north"}))(t)
	defer cloud.Close()
	client := must(localcloud.Connect(t.Context(), dir))(t)
	equal(t, "region", "north", must(client.CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: "node", Zone: "a"}))(t).Region)
	equal(t, "the folder's mode", os.FileMode(0o700), must(os.Stat(dir))(t).Mode().Perm())
}
