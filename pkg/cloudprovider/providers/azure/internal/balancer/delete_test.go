package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestAUsersPublicIPIsNeverTaggedOrDeleted(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Tags = config.Tags{System: []string{"none"}} })
	ip := s.usersIP(s.AddGroup("addresses"), "own")
	before := s.Snapshot()
	for _, pin := range []option{with("azure-pip-name", "own"), at(ip)} {
		web := s.create("web", pin, with("azure-load-balancer-resource-group", "addresses"), with("azure-pip-tags", "a=b"))
		same(t, "the address", []string{address(web)}, ip)
		s.remove(web)
		s.WantUnchanged(before)
	}
	if writes := s.Calls().Writes().To("", "publicIPAddresses"); len(writes) > 0 {
		t.Errorf("it was written:%s", writes)
	}
}

func TestAnAddressWhoseTagWasRemovedStays(t *testing.T) {
	s := newScene(t)
	web := s.create("web")
	s.Change(s.publicIPID("kube-"+prefix(web)), func(o armsim.Object) { armsim.Set(o, "tags.k8s-azure-service", nil) })
	s.ensure(web)
	s.remove(web)
	same(t, "public IPs", s.Names(s.Group.Network("publicIPAddresses")), "kube-"+prefix(web))
	same(t, "owned", s.owned())
}

func TestNamesakesInTwoClustersKeepEachOthersParts(t *testing.T) {
	s := newScene(t)
	other := emptyScene(t, s.Cloud)
	other.uid = "cluster-2"
	other.join(s.AddVM("theirs"))
	other.restart(func(c *config.Settings) { c.Balancers.Name = "second" })
	theirs, theirDirect := other.create("web"), other.create("direct", noFloatingIP, ports("TCP/81"))
	// This one's public IP has only the official tags, and is attached to nothing.
	s.Seed(s.publicIPID("kube-a0000000000000000000000000000000"), `{"sku":{"name":"Standard"},"properties":{"publicIPAllocationMethod":"Static"},
		"tags":{"k8s-azure-service":"default/web","k8s-azure-cluster-name":"kube"}}`)
	before := s.Snapshot()

	web, direct := s.create("web"), s.create("direct", noFloatingIP, ports("TCP/81"))
	same(t, "the other cluster's plans", append(other.planOf(theirs), other.planOf(theirDirect)...))
	same(t, "owned", s.owned(), "default/web "+string(web.UID), "default/direct "+string(direct.UID))
	s.remove(web, direct)
	s.WantUnchanged(before)
}

func (s *scene) owned() (owners []string) {
	all, err := s.ListOwnedBalancers(s.t.Context(), s.name)
	s.check(err)
	for _, owned := range all {
		owners = append(owners, fmt.Sprint(owned.Owner, " ", owned.OwnerUID))
	}
	return owners
}

func TestOrphansAreListedAndNeedOnlyTheirUID(t *testing.T) {
	s := newScene(t)
	s.AddGroup("addresses")
	own := s.usersIP(s.Group, "own")
	before := s.Snapshot()
	var want []string
	all := []*v1.Service{
		s.create("web", with("azure-load-balancer-resource-group", "addresses")), s.create("db", private, from("10.0.0.0/8")),
		s.create("pinned", at(own)), s.create("direct", noFloatingIP, ports("TCP/81")),
	}
	for _, one := range all {
		want = append(want, fmt.Sprint("default/", one.Name, " ", one.UID))
	}
	s.restart()
	same(t, "owned", s.owned(), want...)
	for _, one := range all {
		bare := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: one.Namespace, Name: one.Name, UID: one.UID}}
		for _, wanted := range []bool{true, false} {
			if _, exists, err := s.GetLoadBalancer(t.Context(), s.name, bare); exists != wanted || err != nil {
				t.Errorf("%s exists: %t, %v", one.Name, exists, err)
			}
			s.remove(bare)
		}
	}
	s.WantUnchanged(before)
}

func TestABlockedDeletionNamesTheBlockerAndCarriesOnLater(t *testing.T) {
	s := newScene(t)
	before := s.Snapshot()
	web := s.create("web")
	s.Change(s.public, func(o armsim.Object) {
		armsim.Set(o, "properties.inboundNatRules", []armsim.Object{{"name": "ssh", "properties": armsim.Object{
			"protocol": "Tcp", "frontendPort": 22, "backendPort": 22, "frontendIPConfiguration": armsim.Object{"id": s.public.Child("frontendIPConfigurations", prefix(web))},
		}}})
	})
	s.refuses(edit(web.DeepCopy(), ports("TCP/22")), "is taken by the rule ssh")
	says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, web)), "it is still in use by", "/frontendipconfigurations/"+prefix(web))
	same(t, "NAT rules", s.parts(s.public, web, "inboundNatRules"), "ssh")
	same(t, "owned", s.owned(), "default/web "+string(web.UID))
	s.remove(s.create("other"))

	s.Change(s.public, func(o armsim.Object) { armsim.Set(o, "properties.inboundNatRules", nil) })
	s.remove(web)
	s.WantUnchanged(before)
}

func TestAPrivateLinkServiceIsRefusedByNameAndLeftAlone(t *testing.T) {
	s := newScene(t)
	db := service("db", private, with("azure-pls-create", "true"))
	says(t, s.ensure(db), "refused: service.beta.kubernetes.io/azure-pls-create is refused")
	link := s.Seed(s.Group.Network("privateLinkServices", "pls"), armsim.Object{"properties": armsim.Object{
		"loadBalancerFrontendIpConfigurations": []armsim.Object{{"id": s.internal.Child("frontendIPConfigurations", prefix(db))}},
	}})
	s.ResetCalls()
	says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, db)), "the private link service pls", "delete it first")
	s.WantNoWrites()
	s.Drop(link)
	s.remove(db)
}

func TestWhatIsNotSupportedIsRefusedAndNeverDeleted(t *testing.T) {
	s := newScene(t)
	web, db := s.create("web"), service("db", private)
	s.Seed(s.internal, armsim.Object{"sku": armsim.Object{"name": "Basic"}, "properties": armsim.Object{
		"frontendIPConfigurations": []armsim.Object{{"name": prefix(db), "properties": armsim.Object{"subnet": armsim.Object{"id": s.Subnet}}}},
	}})
	s.refuses(db, "the balancer kube-internal has the Basic SKU")
	says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, db)), "Basic SKU")
	s.ensure(web)
	s.WantNoWrites()

	s.restart(func(c *config.Settings) { c.Balancers.Refusal, c.Balancers.Name = "several balancers", "another" })
	s.refuses(web, "several balancers")
	says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, web)), "several balancers")
	s.remove(service("new"))
	s.WantNoWrites()
}

func TestFailingEachCallLeavesNothing(t *testing.T) {
	ensure := func(s *scene, one *v1.Service) func(context.Context) error {
		return func(ctx context.Context) error { _, err := s.try(ctx, one); return err }
	}
	for name, story := range map[string]func(*scene, *azuretest.Trial) *v1.Service{
		"given up while it is made, on a VM": func(s *scene, c *azuretest.Trial) *v1.Service {
			web := service("web", with("azure-load-balancer-resource-group", "addresses"))
			_ = c.Try(ensure(s, web))
			web.Annotations = nil
			return web
		},
		"made, on a scale set": func(s *scene, c *azuretest.Trial) *v1.Service {
			s.nodes = s.nodes[1:]
			db := service("db", private, from("10.0.0.0/8"), denyRest)
			c.Do(ensure(s, db))
			same(s.t, "openings", s.openings(), address(db)+" Allow Tcp/80 from 10.0.0.0/8", address(db)+" Deny */* from *")
			same(s.t, "the pool", s.pool(s.internal), s.nodes[0].Status.Addresses[1].Address)
			return db
		},
	} {
		t.Run(name, func(t *testing.T) {
			azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
				s := emptyScene(t, c.Cloud)
				s.AddGroup("addresses")
				s.join(s.AddVM("vm"))
				if name == "made, on a scale set" {
					s.join(s.AddUniformSet("set", 1).Machines...)
				}
				before := s.Snapshot()
				c.Manager(func(client *arm.Client) {
					s.boot(client)
					// These reads never lag, and a trial does not wait.
					s.unseen.lag = 0
				})
				made := story(s, c)
				c.Do(func(ctx context.Context) error { return s.EnsureLoadBalancerDeleted(ctx, s.name, made) })
				// A machine whose write failed after the manager was killed stays Failed.
				same(t, "what is left", slices.DeleteFunc(before.Diff(s.Snapshot()), func(change string) bool {
					return strings.HasSuffix(change, `provisioningState was "Succeeded", is "Failed"`) && !strings.Contains(change, "networksecuritygroups")
				}))
			})
		})
	}
}

// The conformance kit does the same with a public IP.
func TestADeletionWaitsForABalancerThatNoReadShowsYet(t *testing.T) {
	s := newScene(t)
	s.unseen.lag = time.Hour
	before, db := s.Snapshot(), service("db", private)
	s.Lag(true)
	_, _ = s.EnsureLoadBalancer(t.Context(), s.name, db, s.offered()) // It cannot read what it has made.
	if err := s.EnsureLoadBalancerDeleted(t.Context(), s.name, db); err == nil {
		t.Errorf("the deletion succeeded, and left %q", before.Diff(s.Snapshot()))
	}
	s.restart()
	s.unseen.lag = time.Hour
	s.TakeOver()
	if err := s.EnsureLoadBalancerDeleted(t.Context(), s.name, db); err == nil {
		t.Errorf("a new leader's deletion succeeded, and left %q", before.Diff(s.Snapshot()))
	}
	s.Lag(false)
	s.unseen.lag = 0
	if err := s.EnsureLoadBalancerDeleted(t.Context(), s.name, db); err != nil {
		t.Error(err)
	}
	same(t, "what is left", before.Diff(s.Snapshot()))
}

func TestFailingEachCallOfAMoveLeavesNothing(t *testing.T) {
	azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
		s := emptyScene(t, c.Cloud)
		s.join(s.AddVM("vm"))
		s.restart(byIP)
		s.create("public")
		s.create("internal", private)
		before := s.Snapshot()
		web := s.create("web", from("10.0.0.0/8"))
		c.Manager(s.boot)
		_ = c.Try(func(ctx context.Context) error { _, err := s.try(ctx, edit(web, private, ports("TCP/81"))); return err })
		c.Do(func(ctx context.Context) error { return s.EnsureLoadBalancerDeleted(ctx, s.name, web) })
		s.WantUnchanged(before)
	})
}
