// Package role turns what the parts of the Azure provider need into a role definition
// and its reference page. The parts import it, so their needs come as arguments.
package role

import (
	"encoding/json"
	"slices"
	"strings"
)

// Loop is a part of the manager that can be given its rights apart.
type Loop struct {
	// Name is the loop's in the manual, such as "route".
	Name string
	// Needs may name an action several times, and in any letter case, as Azure allows.
	Needs []Need
}

// Actions returns the sorted actions of the loops, optional ones included.
func Actions(loops ...Loop) []string {
	actions := []string{}
	for _, loop := range loops {
		for _, need := range loop.Needs {
			actions = append(actions, need.Action)
		}
	}
	slices.SortStableFunc(actions, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	return slices.CompactFunc(actions, strings.EqualFold)
}

// Definition returns a role for the loops as "az role definition create" takes it, with
// SUBSCRIPTION_ID for the user to replace.
func Definition(loops ...Loop) string {
	var names []string
	for _, loop := range loops {
		names = append(names, loop.Name)
	}
	text, _ := json.MarshalIndent(struct { // Strings always encode.
		Name             string
		IsCustom         bool
		Description      string
		Actions          []string
		AssignableScopes []string
	}{
		Name:             "Tropopause cloud manager",
		IsCustom:         true,
		Description:      "For these loops of the Tropopause cloud-controller-manager: " + strings.Join(names, ", ") + ".",
		Actions:          Actions(loops...),
		AssignableScopes: []string{"/subscriptions/SUBSCRIPTION_ID"},
	}, "", "  ")
	return string(text) + "\n"
}
