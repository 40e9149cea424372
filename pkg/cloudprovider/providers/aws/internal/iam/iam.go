// Package iam declares the IAM actions that each loop calls. The documented policies
// derive from it, and tests hold it against the code and against the calls made.
package iam

import "slices"

// Loop is a part of the manager that can be given its rights apart.
type Loop string

// The loops that call AWS.
const (
	Node    Loop = "node"
	Tagging Loop = "tagging"
	Route   Loop = "route"
	Service Loop = "service"
	Volume  Loop = "volume"
	Orphan  Loop = "orphan"
)

// Loops returns them all.
func Loops() []Loop { return []Loop{Node, Tagging, Route, Service, Volume, Orphan} }

// Need is one loop's use of one action.
type Need struct {
	Action string
	// Without says what is lost if the action is denied. It is empty if the loop cannot do
	// without, which only an action of the official policy may be.
	Without string
	// Implicit is set if the loop makes no such call, and says when AWS checks the action.
	Implicit string
}

// Official reports whether the officially documented policy allows the action.
func (n Need) Official() bool { return slices.Contains(official, n.Action) }

// Needs returns what a loop calls.
func Needs(loop Loop) []Need { return slices.Clone(needs[loop]) }

// Actions returns the sorted actions of the loops, extras included.
func Actions(loops ...Loop) []string {
	var actions []string
	for _, loop := range loops {
		for _, need := range needs[loop] {
			actions = append(actions, need.Action)
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

// Official returns the policy that the official manager documents for the control plane.
func Official() []string { return slices.Clone(official) }
