//go:build official

package azure

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

// These are the warnings that docs/azure/migration.md gives for the way back.
func TestOfficialUndoesWhatOnlyOursSpares(t *testing.T) {
	p := newPair(t, map[string]any{"tags": "env=prod", "systemTags": "aks-managed"}, "--leader-elect=false")
	vm := p.cloud.AddVM("vm")
	stop := p.startOurs()
	p.join(vm)
	p.cloud.Seed(p.cloud.RouteTable.Child("routes", "mine"), `{"properties":{"addressPrefix":"10.244.200.0/24","nextHopType":"VirtualAppliance","nextHopIpAddress":"10.224.0.99"}}`)
	p.cloud.Official("other").Allow(600, "IPv4_other", "Tcp", "Internet", "22", "198.51.100.7")
	own := p.cloud.Seed(p.cloud.Group.Network("publicIPAddresses", "own"), `{}`)
	services := []string{
		p.add("capital", nil, internalKey, "True"),
		p.add("app", func(spec *v1.ServiceSpec) { spec.Ports[0].AppProtocol = new("http") }),
		p.add("unpinned", nil, "azure-pip-name", own.Name()),
		p.add("retagged", nil),
	}
	addresses := map[string]string{}
	for _, name := range services {
		p.Eventually(name+" has an address", func() error { return cloudlooptest.Same(len(p.Services.Get(name).Status.LoadBalancer.Ingress), 1) })
		addresses[name] = p.address(name)
	}
	p.Services.Edit("unpinned", func(service *v1.Service) { service.Annotations = nil })
	p.Services.Edit("retagged", func(service *v1.Service) {
		service.Annotations = map[string]string{p.AnnotationPrefix + "azure-pip-ip-tags": "RoutingPreference=Internet"}
	})
	p.WaitForCondition("unpinned", "Failed", "allow-address-change")
	p.WaitForCondition("retagged", "Failed", "azure-pip-ip-tags")

	app := azuretest.Prefix(p.Services.Get("app"))
	state := func() (facts []string) {
		probe := p.cloud.Read(p.public.Child("probes", app+"-TCP-80"))
		facts = append(facts, "probe "+armsim.Text(probe, "properties.protocol")+armsim.Text(probe, "properties.requestPath"))
		for fact, holds := range map[string]bool{
			"private":                   strings.HasPrefix(p.address("capital"), "10."),
			"unpinned has its address":  p.address("unpinned") == addresses["unpinned"],
			"retagged has its address":  len(p.traces("ipAddress is "+strconv.Quote(addresses["retagged"]))) > 0,
			"the user's route":          p.cloud.Read(p.cloud.RouteTable.Child("routes", "mine")) != nil,
			"another cluster's address": len(p.traces("198.51.100.7")) > 0,
			"our tags":                  len(p.traces("tropopause.dev-service-")) > 0,
		} {
			if holds {
				facts = append(facts, fact)
			}
		}
		return facts
	}
	p.WaitFor("ours has spared them", state, "probe Tcp", "private", "unpinned has its address", "retagged has its address", "the user's route", "another cluster's address", "our tags")
	stop()
	p.Join(p.cloud.AddVM("late").Name)
	p.startOfficialWith("*").waitUntilEnsured("capital", "app", "unpinned")
	p.WaitFor("the official manager has not", state, "probe Http/")

	// Its loop cloud-node starts with no workers.
	p.Eventually("the new Node is routed", func() error { return cloudlooptest.Same(len(p.hops()), 2) })
	if !cloud.Uninitialized(p.Nodes.Get("late")) {
		t.Error("the official manager has initialised a Node, which the docs say that only its DaemonSet does")
	}
}

func TestOfficialFlagsAreAllKnownToOurs(t *testing.T) {
	p := newPair(t, nil)
	help := exec.CommandContext(t.Context(), p.program, "--help")
	help.Env = append(os.Environ(), p.Environment...)
	flags := regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(string(looptest.Must(help.Output())(t)), -1)
	if len(flags) < 50 {
		t.Fatalf("the official manager's help has only %q", flags)
	}
	for _, flag := range flags {
		// It may object to the empty value.
		if output, _ := p.Output(flag[1]+"=", "--help"); strings.Contains(output, "unknown flag") {
			t.Errorf("ours does not know %s", flag[1])
		}
	}
}
