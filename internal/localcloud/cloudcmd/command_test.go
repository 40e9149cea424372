package cloudcmd_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudcmd"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
)

// run returns the output with its columns one space apart, or "error: " and the error.
func run(t *testing.T, dir, args string) string {
	var out strings.Builder
	command := cloudcmd.NewCommand(func() (string, error) { return dir, nil })
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetOut(&out)
	command.SetArgs(strings.Fields(args))
	if err := command.ExecuteContext(t.Context()); err != nil {
		return out.String() + "error: " + err.Error()
	}
	var lines []string
	for line := range strings.Lines(out.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n")
}

func TestListShowsEveryKind(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	if got := run(t, c.Dir, "list Route disks"); got != "No routes.\n\nNo disks." {
		t.Errorf("an empty cloud: %q", got)
	}
	ten, two := c.AddInstance(t, "node-10", "a"), c.AddInstance(t, "node-2", "a")
	web, balancerErr := c.Admin.CreateBalancer(ctx, cloudapi.BalancerSpec{
		Name: "web", Tags: cloudapi.Tags{"tropopause.dev/service": "default/web"}, Backends: []string{ten.ID},
		BalancerConfig: cloudapi.BalancerConfig{
			Listeners:   []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 18080, BackendPort: 30080}},
			HealthCheck: cloudapi.HealthCheck{Port: 18081, Path: "/"},
		},
	})
	_, routeErr := c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.0.1.0/24"), InstanceID: ten.ID})
	disk, diskErr := c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 1 << 30, Tags: cloudapi.Tags{"tropopause.dev/claim": "two\nlines"}})
	if err := errors.Join(balancerErr, routeErr, diskErr, c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: two.ID})); err != nil {
		t.Fatal(err)
	}
	c.SetState(t, ten, cloudapi.Terminated)

	want := fmt.Sprintf(`INSTANCE STATE ZONE TYPE ADDRESS ID
node-2 running a standard %s %s
node-10 terminated a standard - %s

BALANCER SERVICE ADDRESS PORTS HEALTHY BACKENDS
web default/web %s 18080:30080/TCP 0/1 node-10(down)

ROUTE INSTANCE STATE
10.0.1.0/24 node-10 blackhole

DISK CLAIM SIZE ZONE ATTACHED TO NAME
%s "two\nlines" 1Gi a node-2 data`, two.Addresses[0], two.ID, ten.ID, web.Address, disk.ID)
	if diff := cmp.Diff(want, run(t, c.Dir, "list")); diff != "" {
		t.Error(diff)
	}

	var listed map[string][]map[string]any
	if err := json.Unmarshal([]byte(run(t, c.Dir, "list -o json")), &listed); err != nil {
		t.Fatal(err)
	}
	got := []any{listed["instances"][1]["state"], listed["balancers"][0]["address"], listed["routes"][0]["blackhole"], listed["disks"][0]["attachedTo"]}
	if diff := cmp.Diff([]any{"terminated", web.Address.String(), true, two.ID}, got); diff != "" {
		t.Error(diff)
	}
}

func TestCommandsSayWhatHappenedOrWhatToDo(t *testing.T) {
	c := cloudtest.Start(t)
	c.SetState(t, c.AddInstance(t, "node-1", "a"), cloudapi.Terminated)
	c.AddInstance(t, "node-1", "a")
	for _, step := range [][2]string{
		{"stop node-1", "instance node-1 is now stopped"},
		{"stop node-1", "instance node-1 is already stopped"},
		{"terminate node1", `error: no instance is named "node1"; did you mean "node-1"?`},
		{"terminate database", `error: no instance is named "database"; "cloud list instances" shows them`},
		{"start node-1", "instance node-1 is now running"},
		{"terminate node-1", "instance node-1 is now terminated"},
		{"start node-1", "error: instance node-1 is terminated, which is final"},
		{"stop", `error: stop takes the name of one instance; "cloud list instances" shows them`},
		{"lst", `error: unknown command "lst"; did you mean "list"?`},
		{"list disc", `error: the cloud has no "disc" to list; did you mean "disks"?`},
		{"list -o yaml", `error: --output: unknown format "yaml"; use one of: table, json`},
	} {
		if got := run(t, c.Dir, step[0]); got != step[1] {
			t.Errorf("%s: got %q, want %q", step[0], got, step[1])
		}
	}
}

func TestAStoppedOrDamagedCloudIsNeverAnEmptyOne(t *testing.T) {
	c := cloudtest.Start(t)
	assert := func(dir, want string) {
		t.Helper()
		if got := run(t, dir, "list"); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	assert(filepath.Join(t.TempDir(), "never-started"), "error: no cluster is running")
	assert(c.Dir, "error: no cluster is running")
	if err := os.Truncate(filepath.Join(c.Dir, "state.db"), 10000); err != nil {
		t.Fatal(err)
	}
	assert(c.Dir, "error: the local cloud's state is damaged")
}
