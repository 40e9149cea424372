package clusterspec

import (
	"iter"
	"net/netip"
	"slices"
	"strconv"
)

// ControlPlaneKey is the key of a control-plane Node's label and taint.
const ControlPlaneKey = "node-role.kubernetes.io/control-plane"

// Gateway is the router's address in the network of real nodes.
func Gateway() netip.Prefix { return netip.MustParsePrefix("10.0.0.1/16") }

// Real reports whether any group has real nodes, which puts the whole cluster in a sandbox.
func (s *Spec) Real() bool {
	return slices.ContainsFunc(s.Groups, func(g InstanceGroup) bool { return g.Spec.Real })
}

// Group returns nil if there is none of that name.
func (s *Spec) Group(name string) *InstanceGroup {
	return s.find(func(g InstanceGroup) bool { return g.Name == name })
}

// ControlPlaneGroup returns nil if the control plane is hosted: it then runs on no instance.
func (s *Spec) ControlPlaneGroup() *InstanceGroup {
	return s.find(func(g InstanceGroup) bool { return g.Spec.Role == ControlPlane })
}

func (s *Spec) find(matches func(InstanceGroup) bool) *InstanceGroup {
	if i := slices.IndexFunc(s.Groups, matches); i >= 0 {
		return &s.Groups[i]
	}
	return nil
}

// Count is the number of instances in all groups.
func (s *Spec) Count() (count int) {
	for _, g := range s.Groups {
		count += max(int(g.Spec.Count), 0)
	}
	return count
}

// Instances yields the name and the zone of each instance of a group that has zones.
func (g *InstanceGroup) Instances() iter.Seq2[string, string] {
	return func(yield func(name, zone string) bool) {
		for i := range int(g.Spec.Count) {
			// The zone goes by the number, so an instance keeps it if it changes groups.
			number := int(g.Spec.FirstNumber) + i
			if !yield(g.Spec.NamePrefix+"-"+strconv.Itoa(number), g.Spec.Zones[(number-1)%len(g.Spec.Zones)]) {
				return
			}
		}
	}
}

// Includes reports whether a role filter lets the role through. An empty one lets all.
func Includes(filter []Role, role Role) bool {
	return len(filter) == 0 || slices.Contains(filter, role)
}

// RealNodeFolders are the folders that are a real node's own. The rest is the host's.
func RealNodeFolders() []string { return []string{"/etc", "/run", "/var/lib", "/var/log"} }
