// Package ttltiers says how long the kubelets of a cluster of some size may cache objects.
package ttltiers

import (
	"math"
	"strconv"

	v1 "k8s.io/api/core/v1"
)

// tier is a time to live and the cluster sizes that it suits. Neighbours overlap, so that a
// cluster which hovers about a limit does not have all its Nodes rewritten at each crossing.
type tier struct{ seconds, fewestNodes, mostNodes int }

func tiers() [5]tier {
	return [5]tier{{0, 0, 100}, {15, 90, 500}, {30, 450, 1000}, {60, 900, 2000}, {300, 1800, math.MaxInt}}
}

// SecondsFor returns, of the times that suit so many nodes, the nearest to the current one.
func SecondsFor(nodes, current int) (seconds int) {
	for _, t := range tiers() {
		if t.fewestNodes <= nodes && nodes <= t.mostNodes {
			if seconds = t.seconds; seconds >= current {
				break
			}
		}
	}
	return seconds
}

// Annotated is false for a Node that has no number in its annotation.
func Annotated(node *v1.Node) (seconds int, ok bool) {
	seconds, err := strconv.Atoi(node.Annotations[v1.ObjectTTLAnnotationKey])
	return seconds, err == nil
}

// Prevailing is the time that most Nodes have. It stands for what the last manager chose.
func Prevailing(nodes []*v1.Node) (seconds int) {
	votes := map[int]int{}
	for _, node := range nodes {
		if vote, ok := Annotated(node); ok {
			votes[vote]++
		}
	}
	for _, t := range tiers() {
		if votes[t.seconds] > votes[seconds] {
			seconds = t.seconds
		}
	}
	return seconds
}
