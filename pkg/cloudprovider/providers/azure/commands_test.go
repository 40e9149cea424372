package azure

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func (s *stage) inspector(account string, flags ...string) *inspecttest.Inspector {
	return s.Inspector(account, func() int { return len(s.cloud.Calls().Writes()) }, flags...)
}

// written names each resource that has been written, once.
func (s *stage) written() (names []string) {
	for _, call := range s.cloud.Calls().Writes() {
		names = append(names, call.Method+" "+strings.ToLower(arm.ID(call.Path).Name()))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestAManagerDoesToAzureExactlyWhatWasPlanned(t *testing.T) {
	s := newStage(t)
	kept, fresh := s.cloud.AddVM("kept"), s.cloud.AddVM("fresh")
	s.register(kept)
	s.AddService("edited")
	deleted, lost := azuretest.Prefix(s.AddService("deleted")), azuretest.Prefix(s.AddService("lost"))
	stop := s.manage()
	for _, name := range []string{"edited", "deleted", "lost"} {
		s.WaitForCondition(name, "Ready", "")
	}
	s.WaitFor("the Node is routed", s.hops, kept.IPv4)
	stop()

	address := s.address("edited")
	s.Services.Edit("edited", func(service *v1.Service) { service.Spec.Ports[0].Port = 81 })
	s.Services.Delete("deleted")
	s.Services.Edit("lost", func(service *v1.Service) { service.Finalizers = nil })
	s.Services.Delete("lost")
	created := azuretest.Prefix(s.AddService("created"))
	s.Join(fresh.Name)
	s.cloud.ResetCalls()

	i := s.inspector(account, s.flags()...)
	inspecttest.Same(t, "orphans", i.Orphans(), lost)
	i.Names(i.Doctor(2), doctor.Warning, "objects", lost, "default/lost")
	planned := i.Plan(2)
	probe := func(service string) string {
		return fmt.Sprint(" the probe of port ", s.Services.Get(service).Spec.Ports[0].NodePort)
	}
	inspecttest.Same(t, "changes to the cloud", inspecttest.InCloud(planned),
		"node/fresh: create the route for 10.244.1.0/24",
		"! service/default/deleted: delete the load balancer",
		"! service/default/edited: remove the rule for TCP/80",
		"! service/default/edited: set the security rules of "+address,
		"service/default/edited: rename"+probe("edited"),
		"service/default/edited: add the rule for TCP/81",
		"service/default/edited: add Nodes to the pool prod (fresh)",
		"service/default/created: create the public IP prod-"+created,
		"service/default/created: add the frontend "+created,
		"service/default/created: add"+probe("created"),
		"service/default/created: add the rule for TCP/80",
		"service/default/created: set the security rules of the new IPv4 address",
		"service/default/created: add Nodes to the pool prod (fresh)")
	i.Apply(planned, func() func() { stop := s.manage(); return func() { stop() } }, func() error {
		return cloudlooptest.Same(s.written(), []string{"DELETE prod-" + deleted, "PUT fresh-nic", "PUT prod", "PUT prod-" + created, "PUT sim-nsg", "PUT sim-routes"})
	})

	s.cloud.ResetCalls()
	if result, _ := i.Tell("yes\n", "orphans", "--delete"); result.Code != 0 {
		t.Error(result)
	}
	inspecttest.Same(t, "writes", s.written(), "DELETE prod-"+lost, "PUT prod", "PUT sim-nsg")
}

func TestDoctorNamesTheCauseOnAzure(t *testing.T) {
	s := newStage(t)
	s.cloud.Tune(func(b *armsim.Behaviour) { b.Limits.Routes = 1 })
	s.register(s.cloud.AddVM("a"), s.cloud.AddVM("b"))
	s.Join("ghost")
	s.AddService("bad", "azure-load-balancer-tcp-idle-timeout", "forever")
	s.manage()
	s.Eventually("a Node has no route", func() error {
		return cloudlooptest.Same(strings.Contains(fmt.Sprint(s.Nodes.Get("a").Status, s.Nodes.Get("b").Status), "NoRouteCreated"), true)
	})
	// The manager keeps trying that route.
	i := s.Inspector(account, func() int { return 0 }, s.flags()...)
	report := i.Doctor(2)
	i.Names(report, doctor.Problem, "objects", "it has no route", "RouteCountLimitReached")
	i.Names(report, doctor.Problem, "objects", "node/ghost", "it has no instance", "no VM named ghost")
	i.Names(report, doctor.Problem, "objects", "service/default/bad", "azure-load-balancer-tcp-idle-timeout", "4 to 100")

	with := func(key, value string) string {
		return "--cloud-config=" + s.cloud.ConfigFile(map[string]any{key: value})
	}
	i.Names(i.Doctor(2, with("location", "westus")), doctor.Problem, "identity", "the region is wrong", "set the region to eastus2")
	i.Names(i.Doctor(2, with("aadClientSecret", "stale")), doctor.Problem, "credentials", "aadClientSecret")
}
