package volume

import (
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// allowed reports whether a Node satisfies a class's allowedTopologies.
func allowed(class *storagev1.StorageClass, node *v1.Node) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term v1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(r v1.TopologySelectorLabelRequirement) bool {
			value, ok := node.Labels[r.Key]
			return !ok || !slices.Contains(r.Values, value)
		})
	})
}

// zonesOf lists the zones in which pods can use a disk, best first. Zones with
// only control-plane Nodes count only if there are no others.
func zonesOf(nodes []*v1.Node, claimName string) []string {
	workers := slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == "node-role.kubernetes.io/control-plane" })
	})
	if len(workers) > 0 {
		nodes = workers
	}
	set := sets.New[string]()
	for _, node := range nodes {
		if zone := node.Labels[v1.LabelTopologyZone]; zone != "" {
			set.Insert(zone)
		}
	}
	if set.Len() == 0 {
		return nil
	}
	zones := sets.List(set)
	first := spread(claimName) % uint64(len(zones))
	return slices.Concat(zones[first:], zones[:first])
}

// spread puts a StatefulSet's successive members in successive zones, and all the
// claims of one member in the same zone. Such claims are named TEMPLATE-SET-ORDINAL.
func spread(claimName string) uint64 {
	stem, ordinal := claimName, uint64(0)
	if parts := strings.Split(claimName, "-"); len(parts) > 1 {
		if n, err := strconv.ParseUint(parts[len(parts)-1], 10, 32); err == nil {
			stem, ordinal = parts[len(parts)-2], n
		}
	}
	hash := fnv.New32a()
	hash.Write([]byte(stem))
	return uint64(hash.Sum32()) + ordinal
}
