//go:build official

package azure

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/officialtest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

const officialAccount = "cloud-controller-manager"

// pair is a stage on which the official program and ours run with the same azure.json, flags
// and Kubernetes role.
type pair struct {
	*stage
	program string
	flags   []string
	// officialRuns says that new Nodes are left to the official node manager.
	officialRuns bool
}

func newPair(t *testing.T, config map[string]any, flags ...string) *pair {
	program := officialtest.Program(t, officialtest.Azure)
	s := newStage(t)
	s.cloud.AllowAll()
	// The official manager writes NICs and pools with no condition, and loses a flexible set whose id changes case.
	s.cloud.Tune(func(b *armsim.Behaviour) { b.RequireIfMatch, b.ExactCase = false, true })
	s.Install(officialAccount, append(cloudlooptest.AzureRole(), access.Rule("discovery.k8s.io", "endpointslices", "get list watch"))...)
	path := s.writeConfig(map[string]any{
		"tenantId": armsim.ADFSTenant, "useInstanceMetadata": false, "routeUpdateIntervalInSeconds": 1, "routeUpdateWaitingInSeconds": 1,
	}, config)
	return &pair{stage: s, program: program, flags: append([]string{
		"--cloud-provider=azure", "--cloud-config=" + path, "--cluster-name=" + clusterName, "--v=2",
		"--allocate-node-cidrs=true", "--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=1s",
	}, flags...)}
}

// official is a run of the official manager.
type official struct {
	*pair
	child *process.Process
	log   string
}

// startOfficial runs the loops that the official chart does.
func (p *pair) startOfficial() *official { return p.startOfficialWith("*,-cloud-node") }

func (p *pair) startOfficialWith(controllers string) *official {
	p.officialRuns = true
	log := filepath.Join(p.T.TempDir(), "log")
	o := &official{p, looptest.Must(process.Start(process.Command{
		Name: "the official manager", Path: p.program, Log: log, Env: p.Environment,
		Args: append([]string{p.Kubeconfig(officialAccount), "--secure-port=0", "--controllers=" + controllers}, p.flags...),
	}))(p.T), log}
	p.T.Cleanup(func() {
		if o.stop(); p.T.Failed() {
			p.T.Logf("the official manager's log:\n%s", o.logged())
		}
	})
	return o
}

func (o *official) stop() {
	if err := o.child.Err(); err != nil {
		o.T.Error(err)
	}
	o.Check(o.child.Stop())
	o.officialRuns = false
}

func (o *official) logged() []byte { return looptest.Must(os.ReadFile(o.log))(o.T) }

// waitUntilEnsured reads the log, since events do not tell one manager from the other.
func (o *official) waitUntilEnsured(services ...string) {
	o.T.Helper()
	for _, name := range services {
		line := regexp.MustCompile(`object="default/` + name + `".*reason="EnsuredLoadBalancer"`)
		o.Eventually("the official manager has ensured "+name, func() error {
			o.Check(o.child.Err())
			return cloudlooptest.Same(line.Match(o.logged()) && len(o.Services.Get(name).Status.LoadBalancer.Ingress) > 0, true)
		})
	}
}

func (p *pair) startOurs(more ...string) (stop func() string) {
	return p.Manage(officialAccount, slices.Concat(p.flags, more)...)
}

// join adds the machines' Nodes, and waits until they are initialised and routed. It stands in
// for the official node manager, which needs each machine's metadata service.
func (p *pair) join(machines ...azuretest.Machine) {
	p.T.Helper()
	for _, m := range machines {
		if p.officialRuns {
			p.Nodes.Create(m.Node())
		} else {
			p.Join(m.Name)
		}
	}
	for _, m := range machines {
		p.Eventually(m.Name+" is initialised and routed", func() error {
			node := p.Nodes.Get(m.Name)
			routed := slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Reason == "RouteCreated" })
			if cloud.Uninitialized(node) || len(node.Status.Addresses) == 0 || !routed {
				return fmt.Errorf("it has %v and %v", node.Spec, node.Status.Conditions)
			}
			return cloudlooptest.Same(node.Spec.ProviderID, m.ProviderID())
		})
	}
}

func (p *pair) waitUntilGone(services ...string) {
	p.T.Helper()
	for _, name := range services {
		p.Eventually(name+" is gone", p.Services.Gone(name))
	}
}

func (p *pair) remove(services ...string) {
	p.T.Helper()
	for _, name := range services {
		p.Services.Delete(name)
	}
	p.waitUntilGone(services...)
}

// ingresses lists each Service's addresses, in their order.
func (p *pair) ingresses() (facts []string) {
	for _, service := range looptest.Must(p.Client.CoreV1().Services(metav1.NamespaceDefault).List(p.T.Context(), metav1.ListOptions{}))(p.T).Items {
		for i, ingress := range service.Status.LoadBalancer.Ingress {
			facts = append(facts, fmt.Sprint(service.Name, " ", i, " ", ingress.IP))
		}
	}
	return facts
}

// admitted lists what the security rules do, however their ports and addresses are grouped.
func (p *pair) admitted() (facts []string) {
	for _, rule := range armsim.Objects(p.cloud.Read(p.cloud.SecurityGroup), "properties.securityRules") {
		values := func(one, many string) []any {
			if all, _ := armsim.At(rule, "properties."+many).([]any); len(all) > 0 {
				return all
			}
			return []any{armsim.At(rule, "properties."+one)}
		}
		for _, from := range values("sourceAddressPrefix", "sourceAddressPrefixes") {
			for _, to := range values("destinationAddressPrefix", "destinationAddressPrefixes") {
				for _, port := range values("destinationPortRange", "destinationPortRanges") {
					facts = append(facts, fmt.Sprintf("%s %s from %s to %q port %s", armsim.Text(rule, "properties.access"), armsim.Text(rule, "properties.protocol"), from, to, port))
				}
			}
		}
	}
	slices.Sort(facts)
	return slices.Compact(facts)
}

// traces lists the fields, anywhere in the cloud, that have one of the phrases.
func (p *pair) traces(phrases ...string) []string {
	return slices.DeleteFunc(p.cloud.Snapshot().Lines(), func(line string) bool {
		return !slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(line, phrase) })
	})
}
