package azure

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func (s *stage) addresses() (all []string) {
	for _, service := range looptest.Must(s.Client.CoreV1().Services(metav1.NamespaceDefault).List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			all = append(all, ingress.IP)
		}
	}
	return all
}

func TestAHundredServicesCostFewWritesToWhatTheyShare(t *testing.T) {
	const count = 100
	s := newStage(t)
	s.register(s.cloud.AddUniformSet("pool", 3).Machines...)
	s.manage("--cloud-sweep-period=1h")
	s.Eventually("the manager is at work", func() error { return cloudlooptest.Same(len(s.hops()), 3) })
	for i := range count {
		s.AddService(fmt.Sprint("web", i))
	}
	s.Eventually("all have an address", func() error { return cloudlooptest.Same(len(s.addresses()), count) })
	s.WaitFor("all are open", s.opened, s.addresses()...)
	for _, kind := range []string{"loadBalancers", "networkSecurityGroups"} {
		writes := s.cloud.Calls().Writes().To("", kind)
		if t.Logf("%d writes to %s", len(writes), kind); len(writes) > 10 {
			t.Errorf("too many writes:%s", writes)
		}
	}
}

func TestWhatIsDeletedInAzureIsRestoredAtTheSameAddress(t *testing.T) {
	s := newStage(t)
	vm := s.cloud.AddVM("vm")
	s.register(vm)
	s.manage()
	s.AddService("web")
	s.WaitForCondition("web", "Ready", "")
	address := s.address("web")
	for _, step := range []struct {
		repair string
		harm   func()
	}{
		{"add the rule for", func() {
			s.cloud.Change(s.public, func(o armsim.Object) { armsim.Set(o, "properties.loadBalancingRules", nil) })
		}},
		{"security", func() {
			s.cloud.Change(s.cloud.SecurityGroup, func(o armsim.Object) { armsim.Set(o, "properties.securityRules", nil) })
		}},
		{"add the frontend", func() {
			// A sweep between the two steps puts the machine back in the pool.
			s.Eventually("the balancer is deleted", func() error {
				s.cloud.Change(vm.NIC, func(o armsim.Object) {
					armsim.Set(armsim.Objects(o, "properties.ipConfigurations")[0], "properties.loadBalancerBackendAddressPools", nil)
				})
				return s.cloud.Remove(string(s.public))
			})
		}},
	} {
		step.harm()
		s.Eventually("an event says: "+step.repair, func() error {
			events := s.Events("web")
			return cloudlooptest.Same(slices.ContainsFunc(events, func(e v1.Event) bool { return e.Reason == "Repaired" && strings.Contains(e.Message, step.repair) }), true)
		})
		s.WaitFor("it serves", func() []string { return slices.Concat(s.balancers(), s.opened(), s.addresses()) }, "prod with 1 rules", "prod "+vm.IPv4, address, address)
	}
}

func TestTheFinalizerStaysWhileAzureHoldsOnToAnAddress(t *testing.T) {
	s := newStage(t)
	s.register(s.cloud.AddVM("vm"))
	s.manage()
	address := clusterName + "-" + azuretest.Prefix(s.AddService("web"))
	s.WaitForCondition("web", "Ready", "")
	release := s.cloud.Hook(func(call armsim.Call) armsim.Fault {
		if call.Method == http.MethodDelete && strings.HasSuffix(call.Path, address) {
			return armsim.Fault{When: armsim.Before, Status: http.StatusBadRequest, Code: "PublicIPAddressCannotBeDeleted", Message: "it is allocated to the gateway edge"}
		}
		return armsim.Fault{}
	})
	s.Services.Delete("web")
	if event := s.WaitForEvent("web", "SyncLoadBalancerFailed"); !strings.Contains(event.Message, address) || !strings.Contains(event.Message, "the gateway edge") {
		t.Errorf("the event says %q", event.Message)
	}
	s.AddService("other")
	s.WaitForCondition("other", "Ready", "")
	s.Services.Delete("other")
	s.WaitFor("only the address is left", s.leftovers, address)
	s.Check(cloudlooptest.Same(len(s.Services.Get("web").Finalizers), 1))

	release()
	s.Eventually("the Service goes", s.Services.Gone("web"))
	s.Check(cloudlooptest.Same(s.leftovers(), nil))
}

func TestAServiceThatAzureFailsOnBlocksNoOtherOnANewBalancer(t *testing.T) {
	s := newStage(t)
	s.register(s.cloud.AddVM("vm"))
	bad := azuretest.Prefix(s.AddService("bad"))
	s.cloud.Hook(func(call armsim.Call) armsim.Fault {
		if call.Is(http.MethodPut, "loadBalancers") && bytes.Contains(call.Body, []byte(bad)) {
			return armsim.Fault{When: armsim.Late, Code: "NotThisOne"}
		}
		return armsim.Fault{}
	})
	s.manage()
	s.WaitForCondition("bad", "Failed", "NotThisOne")
	s.AddService("good")
	s.WaitForCondition("good", "Ready", "")
}

func TestNoLoopCallsWhileAzureThrottlesAndAllFinishAfterwards(t *testing.T) {
	s := newStage(t)
	all := s.cloud.AddUniformSet("pool", 2).Machines
	s.register(all[0])
	s.manage("--cloud-sweep-period=1h", "--route-reconciliation-period=1h")
	s.AddService("first")
	s.WaitForCondition("first", "Ready", "")
	s.Eventually("the Node is routed", func() error {
		return cloudlooptest.Same(slices.ContainsFunc(s.Nodes.Get(all[0].Name).Status.Conditions, func(c v1.NodeCondition) bool { return c.Reason == "RouteCreated" }), true)
	})

	s.cloud.Throttle(3 * time.Second)
	s.AddService("second")
	s.WaitForCondition("second", "InProgress", "throttl")
	// Calls that were on their way when the first was refused are no fault.
	early := s.cloud.EarlyCalls()
	s.Join(all[1].Name)
	s.AddService("third")
	s.Services.Delete("first")

	s.WaitFor("both Nodes are routed", s.hops, all[0].IPv4, all[1].IPv4)
	s.WaitFor("the balancer is current", s.balancers, "prod with 2 rules", "prod "+all[0].IPv4, "prod "+all[1].IPv4)
	s.Eventually("the first Service goes", s.Services.Gone("first"))
	s.Check(cloudlooptest.Same(s.cloud.EarlyCalls(), early))
}
