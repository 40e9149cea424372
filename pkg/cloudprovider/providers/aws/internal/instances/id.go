// Package instances reads EC2 instances in bulk, and answers what the loops ask about
// Nodes: which instance, its state, addresses and labels. It also tags instances.
package instances

import (
	"fmt"
	"net/netip"
	"strings"
)

const (
	instancePrefix = "i-"
	fargatePrefix  = "fargate-"
)

// machine is what a provider ID names. Exactly one field is set.
type machine struct {
	id        string
	fargateIP string
}

// ID returns the instance id in a provider ID of any accepted form. It reports false
// for Fargate, for another cloud's ID and for a malformed one.
func ID(providerID string) (id string, ok bool) {
	m, _ := parseProviderID(providerID) // An error leaves it empty.
	return m.id, m.id != ""
}

// ProviderID returns the form that new Nodes get.
func ProviderID(zone, id string) string { return "aws:///" + zone + "/" + id }

// ours is true of malformed IDs too, so that their Nodes are told what is wrong.
func ours(providerID string) bool {
	if scheme, _, found := strings.Cut(providerID, ":"); found {
		return strings.EqualFold(scheme, "aws")
	}
	last := lastSegment(providerID)
	return strings.HasPrefix(last, instancePrefix) || strings.HasPrefix(last, fargatePrefix)
}

func parseProviderID(providerID string) (machine, error) {
	if !ours(providerID) {
		return machine{}, fmt.Errorf("provider ID %q is not of AWS, whose form is aws:///ZONE/INSTANCE-ID", providerID)
	}
	path := providerID
	if _, rest, found := strings.Cut(providerID, "://"); found {
		// What stands in the place of a host is never the instance.
		_, path, _ = strings.Cut(rest, "/")
	}
	last := lastSegment(path)
	if isInstanceID(last) {
		return machine{id: last}, nil
	}
	if name, found := strings.CutPrefix(last, fargatePrefix); found {
		if ip, ok := addressInName(name); ok {
			return machine{fargateIP: ip}, nil
		}
		if ip, err := netip.ParseAddr(name); err == nil && ip.Is4() {
			return machine{fargateIP: name}, nil
		}
	}
	return machine{}, errMalformed(providerID)
}

func errMalformed(providerID string) error {
	return fmt.Errorf("provider ID %q is malformed: delete the Node, and start its kubelet with --provider-id=aws:///ZONE/INSTANCE-ID or without that flag", providerID)
}

func lastSegment(path string) string {
	path = strings.TrimRight(path, "/")
	return path[strings.LastIndex(path, "/")+1:]
}

// isInstanceID accepts whatever is safe to ask about, since clouds that imitate EC2
// make ids of their own. That rules out the wildcards of filters.
func isInstanceID(text string) bool {
	const longest = 64
	rest, found := strings.CutPrefix(text, instancePrefix)
	return found && rest != "" && len(text) <= longest && strings.Trim(rest, "0123456789abcdefghijklmnopqrstuvwxyz-") == ""
}

// issuable reports whether EC2 could have made an id. If not, it is a typing mistake,
// and that EC2 does not know it says nothing about the machine.
func issuable(id string) bool {
	digits := strings.TrimPrefix(id, instancePrefix)
	return (len(digits) == 8 || len(digits) == 17) && strings.Trim(digits, "0123456789abcdef") == ""
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

// addressInName reads a host name such as ip-10-0-1-2, in any domain or none.
func addressInName(name string) (string, bool) {
	dashed, found := strings.CutPrefix(firstLabel(name), "ip-")
	ip, err := netip.ParseAddr(strings.ReplaceAll(dashed, "-", "."))
	return ip.String(), found && err == nil && ip.Is4()
}
