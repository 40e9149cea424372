package routes

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

func TestFollowingTheListAndThePlanRoutesANodeAndSparesWhatWorks(t *testing.T) {
	destination, cluster := netip.MustParsePrefix("10.244.1.0/24"), account.Cluster{ID: "demo"}
	owner := listing{node: "node"}
	proptest.Check(t, func(t *rapid.T) {
		v := &view{
			cluster: cluster,
			tables:  []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "tables")],
			claims:  map[netip.Prefix][]claim{destination: {{node: "node", instance: "i-node"}}},
			// The Node's name was once another instance's.
			members: map[string]string{"i-node": "node", "i-former": "node"},
			instances: map[string]*instances.Instance{
				"i-node": {State: "running"}, "i-tagged": {State: "running", Tags: cluster.NewTags()}, "i-foreign": {State: "stopped"},
			},
		}
		var entries, foreign, working []entry
		for _, table := range v.tables {
			if !rapid.Bool().Draw(t, "has a route") {
				continue
			}
			e := entry{
				table: table, blackhole: rapid.Bool().Draw(t, "blackhole"),
				instance: rapid.SampledFrom([]string{"i-node", "i-former", "i-tagged", "i-foreign", "i-unknown", ""}).Draw(t, "target"),
			}
			entries = append(entries, e)
			if e.instance == "i-foreign" || e.instance == "i-unknown" || e.instance == "" && !e.blackhole {
				foreign = append(foreign, e)
			} else if e.instance == "i-node" && !e.blackhole {
				working = append(working, e)
			}
		}
		v.entries = map[netip.Prefix][]entry{destination: entries}
		remove := func(unwanted []entry) {
			for _, e := range unwanted {
				if slices.Contains(foreign, e) || slices.Contains(working, e) {
					t.Fatalf("%+v would be deleted", e)
				}
				v.entries[destination] = slices.DeleteFunc(v.entries[destination], func(other entry) bool { return other == e })
			}
		}

		listed := v.list(destination)
		if _, present := listed[owner]; present != (len(working) == len(v.tables)) {
			t.Fatalf("%+v is listed as %+v", entries, listed)
		}
		for shown, behind := range listed {
			// The loop leaves blackholes outside the cluster's range to the plan.
			if shown != owner && (!shown.blackhole || rapid.Bool().Draw(t, "in the cluster's range")) {
				remove(behind)
			}
		}
		p, err := v.decide(destination, "i-node")
		if (err != nil) != (len(foreign) > 0) {
			t.Fatalf("with %+v in the way, the error is %v", foreign, err)
		} else if err != nil {
			return
		}
		remove(p.blackholes)
		for _, table := range p.tables {
			v.entries[destination] = append(v.entries[destination], entry{table: table, instance: "i-node"})
		}
		again, _ := v.decide(destination, "i-node")
		if listed := v.list(destination); len(listed) != 1 || len(listed[owner]) != len(v.tables) || len(again.tables)+len(again.blackholes) > 0 {
			t.Fatalf("after %+v come the list %+v and the plan %+v", p, listed, again)
		}
	})
}

func TestNeitherTheClustersTagNorEC2sSilenceCondemnsARoute(t *testing.T) {
	destination, cluster := netip.MustParsePrefix("10.244.1.0/24"), account.Cluster{ID: "demo"}
	for name, c := range map[string]struct {
		route  entry
		claims []claim
	}{
		"a tagged gateway":                     {entry{instance: "i-tagged"}, nil},
		"a tagged gateway that is stopped":     {entry{instance: "i-tagged", blackhole: true}, nil},
		"a Node whose provider ID is unusable": {entry{instance: "i-tagged"}, []claim{{node: "node"}}},
		"a Node that EC2 does not show":        {entry{instance: "i-node", blackhole: true}, []claim{{node: "node", instance: "i-node"}}},
	} {
		v := &view{
			cluster: cluster, tables: []string{""}, members: map[string]string{"i-node": "node"},
			instances: map[string]*instances.Instance{"i-tagged": {State: "stopped", Tags: cluster.NewTags()}},
			entries:   map[netip.Prefix][]entry{destination: {c.route}}, claims: map[netip.Prefix][]claim{destination: c.claims},
		}
		for shown := range v.list(destination) {
			if shown.node != "node" {
				t.Errorf("the route of %s is listed as %+v, which the loop deletes", name, shown)
			}
		}
	}
}
