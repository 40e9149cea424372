package routes

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

// view is one reading of the tables, with all that is needed to judge their routes.
type view struct {
	cluster account.Cluster
	tables  []string
	entries map[netip.Prefix][]entry
	// instances are those of the routes' targets that EC2 shows.
	instances map[string]*instances.Instance
	claims    map[netip.Prefix][]claim
	// members has the Node's name for each instance that is a Node, or was seen to be.
	members map[string]string
}

// entry is one route in one table.
type entry struct {
	table string
	// spelling is the destination as EC2 gave it.
	spelling string
	// gateway is the ID of an interface, or of any other target but an instance.
	instance, gateway string
	blackhole         bool
}

func (e entry) namesOnlyInterface() bool {
	return e.instance == "" && !e.blackhole && strings.HasPrefix(e.gateway, "eni-")
}

// claim is a Node's to a pod range. It has no instance unless the provider ID names one.
type claim struct{ node, instance string }

// listing is a route as the loop is shown it.
type listing struct {
	node      types.NodeName
	blackhole bool
}

// list returns what to show of a destination, and the entries behind each listing. A Node's
// route that needs repair is left out, so the loop creates it and deletes no part of it.
func (v *view) list(destination netip.Prefix) map[listing][]entry {
	listed := map[listing][]entry{}
	claims := v.claims[destination]
	for _, c := range claims {
		held := slices.DeleteFunc(slices.Clone(v.entries[destination]), func(e entry) bool { return !v.serves(e, c.instance) })
		if len(held) >= len(v.tables) && !dropsPodTraffic(v.instances[c.instance]) {
			listed[listing{node: types.NodeName(c.node)}] = held
		}
	}
	// Until such a Node has a provider ID, any working route may be its own.
	undecided := slices.ContainsFunc(claims, func(c claim) bool { return c.instance == "" })
	claimed := len(claims) > 0 && !undecided
	for _, e := range v.entries[destination] {
		switch {
		case slices.ContainsFunc(claims, func(c claim) bool { return v.serves(e, c.instance) }):
		case v.dead(e, claimed):
			listed[listing{blackhole: true}] = append(listed[listing{blackhole: true}], e)
		case v.ours(e.instance, claimed) && !undecided:
			shown := listing{node: v.nameOf(e.instance, claims)}
			listed[shown] = append(listed[shown], e)
		}
	}
	return listed
}

// serves counts a stopped instance's blackhole, which works again when the instance starts, and
// that of one on which EC2 is silent.
func (v *view) serves(e entry, instance string) bool {
	return instance != "" && e.instance == instance && (!e.blackhole || v.instances[instance] == nil || paused(v.instances[instance]))
}

func (v *view) dead(e entry, claimed bool) bool {
	// Someone else's instance may only be stopped, and EC2's silence about it proves nothing.
	return e.blackhole && (e.instance == "" || v.ours(e.instance, claimed) || terminated(v.instances[e.instance]))
}

// ours takes the cluster's tag as a sign only if a Node has claimed the route's range. Installers
// put that tag on gateways too.
func (v *view) ours(id string, claimed bool) bool {
	if v.members[id] != "" {
		return true
	}
	instance := v.instances[id]
	if instance == nil || !claimed {
		return false
	}
	_, marked := instance.Tags[account.ClusterUIDTag]
	return v.cluster.Made(instance.Tags) || v.cluster.Uses(instance.Tags) && !marked
}

// nameOf gives the likeliest name of an instance's Node, which the loop looks for on the API
// server before it deletes. It is never a claimant's, whose route this is not.
func (v *view) nameOf(id string, claims []claim) types.NodeName {
	name := v.members[id]
	if name == "" {
		name = v.instances[id].PrivateDNSName
	}
	if name == "" || slices.ContainsFunc(claims, func(c claim) bool { return c.node == name }) {
		name = id
	}
	return types.NodeName(name)
}

// plan is what gives every table a route. The blackholes go first.
type plan struct {
	blackholes []entry
	tables     []string
}

// decide plans nothing if any table has another route in the way.
func (v *view) decide(destination netip.Prefix, instance string) (plan, error) {
	p := plan{tables: slices.Clone(v.tables)}
	for _, e := range v.entries[destination] {
		switch {
		case v.serves(e, instance):
			p.tables = slices.DeleteFunc(p.tables, func(table string) bool { return table == e.table })
		case v.dead(e, true):
			p.blackholes = append(p.blackholes, e)
		default:
			return plan{}, fmt.Errorf("route table %s already sends %s to %s: delete that route, or give the Node another pod range",
				e.table, destination, cmp.Or(e.instance, e.gateway, "another target"))
		}
	}
	return p, nil
}

// running is true of an instance whose state a sparse reply left out.
func running(i *instances.Instance) bool { return i != nil && (i.State == "running" || i.State == "") }

func terminated(i *instances.Instance) bool {
	return i != nil && (i.State == "terminated" || i.State == "shutting-down")
}

func paused(i *instances.Instance) bool { return i != nil && !running(i) && !terminated(i) }

// dropsPodTraffic reports whether the source/destination check is on. EC2 shows it on both
// the instance and its primary interface, but emulators change only one of the two.
func dropsPodTraffic(i *instances.Instance) bool {
	return running(i) && i.SourceDestCheck && (len(i.Interfaces) == 0 || i.Interfaces[0].SourceDestCheck)
}
