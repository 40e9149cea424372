package conformance

import (
	"context"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	upstream "k8s.io/cloud-provider"
)

// everyCheck has each check under its full name.
func everyCheck() map[string]check {
	all := map[string]check{}
	for _, capability := range capabilities() {
		for _, c := range capability.checks {
			all[capability.name+"/"+c.name] = c
		}
	}
	return all
}

// verdict runs a check on a memoryProvider, with a fake clock.
func verdict(t *testing.T, name, fault string, edit func(*Cloud)) (r result) {
	c, known := everyCheck()[name]
	if !known {
		t.Fatalf("there is no check %s", name)
	}
	synctest.Test(t, func(t *testing.T) {
		life, end := context.WithCancel(t.Context())
		cloud := harness(life, fault, slices.Contains(strings.Split(name, "/"), "Instances"))
		edit(&cloud)
		r = c.on(life, cloud)
		// The clock stops when this function returns, and a call may still be waiting for it.
		end()
		time.Sleep(time.Minute)
	})
	return r
}

// Each check gets only the hooks that it says it needs.
func TestASoundProviderPassesEveryCheck(t *testing.T) {
	for name, c := range everyCheck() {
		t.Run(name, func(t *testing.T) {
			got := verdict(t, name, "", func(cloud *Cloud) {
				for _, h := range []hook{stopMachine, deleteMachine, contents, intercept, lag, drift, addDisk, neighbour, secret} {
					if !slices.Contains(c.needs, h) {
						reflect.ValueOf(cloud).Elem().FieldByName(string(h)).SetZero()
					}
				}
			})
			if got != (result{}) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestEachFaultFailsItsCheck(t *testing.T) {
	for _, trial := range trials() {
		t.Run(trial.check+"/"+trial.fault, func(t *testing.T) {
			failure := verdict(t, trial.check, trial.fault, func(*Cloud) {}).failure
			finding, harm, _ := strings.Cut(failure, "\nIn a real cluster: ")
			if !strings.Contains(finding, trial.says) || harm == "" || strings.Contains(failure, password) {
				t.Errorf("got the failure %q; want one that says %q, and the harm, and not the password", failure, trial.says)
			}
		})
	}
}

func TestNoCheckLacksAFault(t *testing.T) {
	untried, count := everyCheck(), 0
	for _, capability := range capabilities() {
		count += len(capability.checks)
	}
	if len(untried) != count {
		t.Errorf("%d checks have only %d names", count, len(untried))
	}
	for _, trial := range trials() {
		delete(untried, trial.check)
	}
	for name := range untried {
		t.Errorf("no fault is shown to fail %s", name)
	}
}

// olderProvider has only the standard interface, like one that was written for the stock manager.
type olderProvider struct{ upstream.Interface }

// Without Inventory, the loop deletes only a balancer that GetLoadBalancer shows.
func TestCleanupOfAnOlderProviderReliesOnGetLoadBalancer(t *testing.T) {
	standardOnly := func(cloud *Cloud) {
		whole := cloud.NewProvider
		cloud.NewProvider = func() (upstream.Interface, error) {
			p, err := whole()
			return olderProvider{p}, err
		}
	}
	for _, name := range []string{"LoadBalancer/Abandoned", "LoadBalancer/TypeChange"} {
		if got := verdict(t, name, "", standardOnly); got != (result{}) {
			t.Errorf("%s: got %+v for a sound provider", name, got)
		}
		if got := verdict(t, name, "GetLoadBalancer does nothing", standardOnly); !strings.Contains(got.failure, "+ address/") {
			t.Errorf("%s: got %+v; want a failure that shows what is left", name, got)
		}
	}
}

// Many providers need the kubelet's --provider-id. That must not keep them from the other checks.
func TestOnlyOneCheckNeedsLookupsByName(t *testing.T) {
	for name := range everyCheck() {
		got := verdict(t, name, "InstanceMetadata needs a provider ID", func(*Cloud) {})
		if (got.failure != "") != strings.HasSuffix(name, "/ByName") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAFinalErrorMayBeHeldBackAtFirst(t *testing.T) {
	if got := verdict(t, "Volumes/Invalid", "CreateVolume doubts at first", func(*Cloud) {}); got != (result{}) {
		t.Errorf("got %+v", got)
	}
}

// The test runs itself again as a vendor's test, to see what that prints.
func TestRunShowsFailuresAndSkips(t *testing.T) {
	const variable = "CONFORMANCE_TEST_AS_VENDOR"
	if os.Getenv(variable) != "" {
		Run(t, func(t *testing.T) Cloud {
			cloud := harness(t.Context(), "InstanceShutdown takes running for stopped", false)
			return Cloud{AddMachine: cloud.AddMachine, NewProvider: func() (upstream.Interface, error) {
				p, err := cloud.NewProvider()
				return olderProvider{p}, err
			}}
		})
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$", "-test.skip", "/LoadBalancer")
	cmd.Env = append(os.Environ(), variable+"=true")
	output, err := cmd.CombinedOutput()
	if err == nil {
		t.Error("the vendor's test passed")
	}
	for _, want := range []string{
		"--- FAIL: " + t.Name() + "/InstancesV2/Running", "for a running machine, InstanceShutdown returned true", "In a real cluster: A Node",
		"--- PASS: " + t.Name() + "/Routes/Listed",
		"--- SKIP: " + t.Name() + "/Routes/Interruption", "this check needs Cloud.Contents and Cloud.Intercept",
		"Volumes is not offered",
	} {
		if !strings.Contains(string(output), want) {
			t.Errorf("the output lacks %q:\n%s", want, output)
		}
	}
}

func TestARequiredHookIsNamed(t *testing.T) {
	got := verdict(t, "Provider/Identity", "", func(cloud *Cloud) { cloud.AddMachine = nil })
	if !strings.Contains(got.failure, "set Cloud.AddMachine") {
		t.Errorf("got %+v", got)
	}
}

func TestTheKitImportsNothingOfOursButTheContract(t *testing.T) {
	const ours = "github.com/tropopause/tropopause/"
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	got := slices.DeleteFunc(strings.Fields(string(output)), func(path string) bool { return !strings.HasPrefix(path, ours) })
	if want := []string{ours + "pkg/cloudprovider", ours + "pkg/cloudprovider/conformance"}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestTheManualHasEveryCheckAndHook(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for name := range everyCheck() {
		names = append(names, strings.Split(name, "/")...)
	}
	for field := range reflect.TypeFor[Cloud]().Fields() {
		names = append(names, field.Name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/conformance.md lacks `%s`", name)
		}
	}
}
