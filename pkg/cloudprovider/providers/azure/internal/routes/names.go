package routes

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"
)

const (
	separator   = "____"
	longestName = 80
)

var unpunctuated = strings.NewReplacer(".", "", ":", "", "/", "")

func suffixFor(cidr string) string { return separator + unpunctuated.Replace(strings.ToLower(cidr)) }

// nameFor is the official manager's name, unless that is too long for ARM. Then the Node's
// name is cut short and a hash of it added.
func nameFor(node string, destination netip.Prefix) string {
	suffix := suffixFor(destination.String())
	if room := longestName - len(suffix); len(node) > room {
		sum := sha256.Sum256([]byte(node))
		hash := fmt.Sprintf("-%x", sum[:4])
		node = node[:room-len(hash)] + hash
	}
	return node + suffix
}

// nodeIn returns the Node that a name was made for, or "" if it is not made of a Node and
// the route's own prefix.
func nodeIn(name, cidr string, destination netip.Prefix) string {
	for _, spelling := range []string{cidr, destination.String()} {
		if node, ok := strings.CutSuffix(strings.ToLower(name), suffixFor(spelling)); ok {
			return node
		}
	}
	return ""
}
