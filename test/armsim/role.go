package armsim

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// Allow gives every client a role with only these actions, which may have a *. A call that
// needs another is refused with 403. Polls and the zones of regions need none.
func (s *Server) Allow(actions ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.role = append([]string{}, actions...)
}

// AllowAll undoes Allow.
func (s *Server) AllowAll() { s.Allow("*") }

func (s *Server) allows(action string) bool {
	// A * spans slashes in a role, and would not in path.Match.
	flat := func(text string) string { return strings.ReplaceAll(keyOf(text), "/", " ") }
	return s.role == nil || slices.ContainsFunc(s.role, func(pattern string) bool {
		matches, _ := path.Match(flat(pattern), flat(action))
		return matches
	})
}

// linkedActions has what a write needs on a resource that its body refers to.
var linkedActions = map[string]string{
	publicIPKind: "join/action", prefixKind: "join/action", subnetKind: "join/action", securityGroupKind: "join/action",
	routeTableKind: "join/action", nicKind: "join/action", poolKind: "join/action",
	balancerKind + "/inboundnatrules": "join/action", balancerKind + "/inboundnatpools": "join/action",
	networkKind: "joinloadbalancer/action", "microsoft.network/natgateways": "join/action",
	"microsoft.network/applicationsecuritygroups": "joinipconfiguration/action",
	diskKind: "write", "microsoft.compute/diskencryptionsets": "read",
}

func (s *Server) authorize(call *Call, sent Object) error {
	kind := kindOf(call.Path)
	verb := map[string]string{http.MethodGet: "read", http.MethodDelete: "delete", http.MethodPost: "action", http.MethodPut: "write", http.MethodPatch: "write"}[call.Method]
	if kind == "microsoft.compute" || call.Poll && (!s.behaviour.StrictRole || !strings.HasPrefix(kind, "microsoft.compute/")) {
		return nil
	}
	call.Actions = []string{kind + "/" + verb}
	if s.behaviour.StrictRole && kind == instanceKind && expands(call) {
		call.Actions = append(call.Actions, kind+"/instanceview/read")
	}
	direct := len(call.Actions)
	if verb == "write" {
		call.Actions = append(call.Actions, linkedTo(call.Path, sent)...)
	}
	for i, action := range call.Actions {
		switch {
		case s.allows(action):
		case i < direct:
			return fail(http.StatusForbidden, "AuthorizationFailed", "The client '%s' may not perform action '%s' over scope '%s'.", call.Client, action, call.Path)
		default:
			return fail(http.StatusForbidden, "LinkedAuthorizationFailed", "The client '%s' may write '%s', but may not perform action '%s' on a linked scope.", call.Client, call.Path, action).unconfirmed()
		}
	}
	return nil
}

func linkedTo(id string, sent Object) (actions []string) {
	kind, body, own := kindOf(id), clone(sent), keyOf(topOf(id))
	shape, isChild := childShape(kind)
	if !isChild {
		shape = shapes[kind]
	}
	// What is only echoed asks for nothing. A body that this fails on is refused later.
	_ = stripShown(body, shape.shown)
	for _, child := range shape.children {
		for _, o := range Objects(body, "properties."+child.name) {
			_ = stripShown(o, child.shown)
		}
	}
	for _, ref := range referencesOf(kind, body) {
		target := kindOf(ref.to)
		action := linkedActions[target]
		if strings.HasSuffix(ref.field, "ApplicationSecurityGroups") {
			action = "joinnetworksecurityrule/action"
		}
		if action != "" && !within(ref.to, own) {
			actions = append(actions, target+"/"+action)
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}
