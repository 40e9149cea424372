// Package balancer gives Services their parts of the cluster's two Standard load balancers.
//
// Each call observes Azure, decides on a list of steps with no client at hand, and applies
// that list. A call that finds nothing to change writes nothing, and any call can be
// repeated after a kill.
package balancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

// Cluster is what the balancers need to know of Kubernetes.
type Cluster interface {
	// UID is empty if it is not known.
	UID() string
	// Nodes returns all of them, whether backends or not.
	Nodes() []*v1.Node
}

// Balancers is the standard LoadBalancer, and a planner. It takes calls for different
// Services at the same time.
type Balancers struct {
	client   *arm.Client
	settings config.Settings
	cluster  Cluster
	fleet    *pools.Fleet

	sides lazy[sides]
	// group is nil if the config names none.
	group       *arm.Editor[securityGroup]
	balancers   *shared[[]*arm.Resource[loadBalancer]]
	publicIPs   *shared[[]*publicIP]
	links       *shared[[]*arm.Resource[armnetwork.PrivateLinkService]]
	subnets     *shared[*arm.Resource[armnetwork.Subnet]]
	regionZones *coalesce.Reader[[]string]
	unseen      unseen
}

// New makes no call.
func New(client *arm.Client, directory *machines.Directory, settings config.Settings, cluster Cluster) *Balancers {
	b := &Balancers{
		client: client, settings: settings, cluster: cluster, fleet: pools.NewFleet(client, directory, settings, cluster.Nodes),
		balancers: sharedList[loadBalancer](client), publicIPs: sharedList[armnetwork.PublicIPAddress](client), links: sharedList[armnetwork.PrivateLinkService](client),
		subnets: &shared[*arm.Resource[armnetwork.Subnet]]{read: func(ctx context.Context, id arm.ID) (*arm.Resource[armnetwork.Subnet], error) {
			return arm.Find[armnetwork.Subnet](ctx, client, id)
		}},
	}
	b.unseen.lag = readLag
	b.regionZones = coalesce.NewReader(b.readZones)
	if group := settings.Network.SecurityGroup; group.Name != "" {
		b.group = arm.NewEditor[securityGroup](client, arm.Group(settings.Network.Subscription, group.Group).Network("networkSecurityGroups", group.Name), nil)
	}
	return b
}

func (b *Balancers) newRequest(cluster string, service *v1.Service) (*request, error) {
	if service.UID == "" {
		return nil, errors.New("the Service has no UID, from which the names of its parts derive")
	}
	return newRequest(b.settings, cluster, b.cluster.UID(), service), nil
}

func statusOf(all []netip.Addr) *v1.LoadBalancerStatus {
	status := &v1.LoadBalancerStatus{}
	for _, address := range all {
		status.Ingress = append(status.Ingress, v1.LoadBalancerIngress{IP: address.String()})
	}
	return status
}

// GetLoadBalancerName returns what the names of the Service's parts begin with.
func (b *Balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return upstream.DefaultLoadBalancerName(service)
}

// GetLoadBalancer finds the Service's parts on either balancer, whatever the annotations ask for.
func (b *Balancers) GetLoadBalancer(ctx context.Context, cluster string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	d, err := b.look(ctx, cluster, service, nil, true)
	if err != nil {
		return nil, false, err
	}
	var found []netip.Addr
	for _, internal := range []bool{false, true} {
		for _, f := range d.frontendsIn(d.after[internal]) {
			found = append(found, d.seen.address(f))
		}
	}
	exists := len(found) > 0 || d.seen.stray != "" || slices.ContainsFunc(d.seen.publicIPs, func(ip *publicIP) bool { return d.holds(ip, nil) })
	if found = without(found, []netip.Addr{{}}); len(found) > 0 {
		found = append(found, without(d.AdditionalIPs, found)...)
	}
	return statusOf(found), exists, nil
}

func (b *Balancers) look(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node, deleting bool) (*decider, error) {
	r, err := b.newRequest(cluster, service)
	if err != nil {
		return nil, err
	}
	seen, err := b.observe(ctx, r, nodes, deleting)
	if err != nil {
		return nil, err
	}
	b.unseen.saw(service.UID, seen)
	return newDecider(r, seen), nil
}

// prepare does all but write. Only a plan for people needs the members of a balancer that the
// Service has yet to join: applying sees to those in any case.
func (b *Balancers) prepare(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node, forPeople bool) (*decider, error) {
	if refusal := b.settings.Balancers.Refusal; refusal != "" {
		return nil, invalid("%s", refusal)
	}
	d, err := b.look(ctx, cluster, service, nodes, false)
	if err != nil {
		return nil, err
	}
	var members pools.Outcome
	if side := d.seen.sides[d.Internal]; !side.preset && (forPeople || d.isIn(d.after[d.Internal])) {
		if members, err = side.members.Plan(ctx, d.families, nodes); err != nil {
			return nil, err
		}
	}
	err = d.decide(members)
	for _, notice := range d.notices {
		cloudprovider.Notify(ctx, notice)
	}
	return d, err
}

// PlanLoadBalancer lists what EnsureLoadBalancer would change now.
func (b *Balancers) PlanLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (changes []cloudprovider.Change, err error) {
	d, err := b.prepare(ctx, cluster, service, nodes, true)
	if err != nil {
		return nil, err
	}
	for _, s := range d.steps {
		changes = append(changes, s.changes...)
	}
	return changes, nil
}

// EnsureLoadBalancer checks the whole Service before its first write.
func (b *Balancers) EnsureLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	d, err := b.prepare(ctx, cluster, service, nodes, false)
	if err != nil {
		return nil, err
	}
	r := &run{Balancers: b, service: service.UID, nodes: nodes, layout: d.seen.layout(d.Internal), public: maps.Clone(d.public)}
	err = r.apply(ctx, &d.plan)
	if d.seen.balancers[d.Internal] == nil {
		b.unseen.note(service.UID, d.seen.sides[d.Internal].id, err)
	}
	if err != nil {
		return nil, err
	}
	all := d.addressesIn(r.layout, r.public)
	if len(all) < len(d.targets) {
		return nil, api.NewRetryError("Azure has not given the Service its address yet", 2*time.Second)
	}
	all = append(all, without(d.AdditionalIPs, all)...)
	if lost := without(d.announced(), all); len(lost) > 0 {
		cloudprovider.Notify(ctx, cloudprovider.Notice{Message: fmt.Sprintf("the Service has lost the address %s, and is now at %s: update what points to it", lost[0], all[0])})
	}
	return statusOf(all), nil
}

// UpdateLoadBalancer works even for a Service whose annotations have become invalid.
func (b *Balancers) UpdateLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) error {
	r, err := b.newRequest(cluster, service)
	if err != nil {
		return err
	} else if refusal := b.settings.Balancers.Refusal; refusal != "" {
		return invalid("%s", refusal)
	}
	seen, err := b.readBalancers(ctx, cluster)
	if err != nil {
		return err
	}
	found := false
	for internal, side := range seen.sides {
		l := seen.layout(internal)
		if !r.isIn(l) {
			continue
		} else if isBasic(l.model) {
			return side.refuseBasic()
		}
		if found = true; !side.preset {
			if err := side.sync(ctx, r.families, nodes); err != nil {
				return err
			}
		}
	}
	if !found {
		return errors.New("the Service has no frontend")
	} else if r.NoFloatingIP {
		// Its security rules name the Nodes.
		_, err = b.EnsureLoadBalancer(ctx, cluster, service, nodes)
	}
	return err
}

// EnsureLoadBalancerDeleted needs only the Service's namespace, name and UID.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *v1.Service) error {
	d, err := b.look(ctx, cluster, service, nil, true)
	if err == nil {
		err = d.decideDeletion()
	}
	if err != nil {
		return err
	}
	if b.settings.Balancers.Refusal != "" {
		return b.refuseDeletion(ctx, d)
	} else if err := d.refuseStray(); err != nil {
		return err
	}
	if err := (&run{Balancers: b}).apply(ctx, &d.plan); err != nil {
		return err
	}
	return b.unseen.await(service)
}

// refuseDeletion lets a Service go only if none of the group's balancers has a part of it.
func (b *Balancers) refuseDeletion(ctx context.Context, d *decider) error {
	all, err := b.listBalancers(ctx)
	if slices.ContainsFunc(d.steps, func(s step) bool { return len(s.changes) > 0 }) ||
		slices.ContainsFunc(all, func(stored *arm.Resource[loadBalancer]) bool { return d.isIn(view(stored.ID, stored)) }) {
		return invalid("%s; the Service's parts are left as they are", b.settings.Balancers.Refusal)
	}
	return err
}
