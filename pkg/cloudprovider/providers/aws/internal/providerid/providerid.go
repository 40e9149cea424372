// Package providerid reads and writes the provider IDs of AWS Nodes. It makes no call.
package providerid

import (
	"fmt"
	"net/netip"
	"strings"
)

const (
	instancePrefix = "i-"
	// FargatePrefix begins the name of a Fargate Node.
	FargatePrefix = "fargate-"
)

// Machine is what a provider ID names. Exactly one field is set.
type Machine struct {
	ID        string
	FargateIP string
}

// Instance returns the instance id in a provider ID of any accepted form. It reports false
// for Fargate, for another cloud's ID and for a malformed one.
func Instance(providerID string) (id string, ok bool) {
	m, _ := Parse(providerID) // An error leaves it empty.
	return m.ID, m.ID != ""
}

// Of returns the form that new Nodes get.
func Of(zone, id string) string { return "aws:///" + zone + "/" + id }

// Ours is true of malformed IDs too, so that their Nodes are told what is wrong.
func Ours(providerID string) bool {
	if scheme, _, found := strings.Cut(providerID, ":"); found {
		return strings.EqualFold(scheme, "aws")
	}
	last := lastSegment(providerID)
	return strings.HasPrefix(last, instancePrefix) || strings.HasPrefix(last, FargatePrefix)
}

// Parse takes every form that kubelets and the official provider have written.
func Parse(providerID string) (Machine, error) {
	if !Ours(providerID) {
		return Machine{}, fmt.Errorf("provider ID %.300q is not of AWS, whose form is aws:///ZONE/INSTANCE-ID", providerID)
	}
	path := providerID
	if _, rest, found := strings.Cut(providerID, "://"); found {
		// What stands in the place of a host is never the instance.
		_, path, _ = strings.Cut(rest, "/")
	}
	last := lastSegment(path)
	if IsInstanceID(last) {
		return Machine{ID: last}, nil
	}
	if name, found := strings.CutPrefix(last, FargatePrefix); found {
		if ip, ok := AddressInName(name); ok {
			return Machine{FargateIP: ip}, nil
		}
		if ip, err := netip.ParseAddr(name); err == nil && ip.Is4() {
			return Machine{FargateIP: name}, nil
		}
	}
	return Machine{}, Malformed(providerID)
}

// Malformed is the error for an ID of AWS that names no machine.
func Malformed(providerID string) error {
	return fmt.Errorf("provider ID %.300q is malformed: delete the Node, and start its kubelet with --provider-id=aws:///ZONE/INSTANCE-ID or without that flag", providerID)
}

func lastSegment(path string) string {
	path = strings.TrimRight(path, "/")
	return path[strings.LastIndex(path, "/")+1:]
}

// IsInstanceID accepts whatever is safe to ask about, since clouds that imitate EC2
// make ids of their own. That rules out the wildcards of filters.
func IsInstanceID(text string) bool {
	const longest = 64
	rest, found := strings.CutPrefix(text, instancePrefix)
	return found && rest != "" && len(text) <= longest && strings.Trim(rest, "0123456789abcdefghijklmnopqrstuvwxyz-") == ""
}

// Issuable reports whether EC2 could have made an id. If not, it is a typing mistake,
// and that EC2 does not know it says nothing about the machine.
func Issuable(id string) bool {
	digits := strings.TrimPrefix(id, instancePrefix)
	return (len(digits) == 8 || len(digits) == 17) && strings.Trim(digits, "0123456789abcdef") == ""
}

// AddressInName reads a host name such as ip-10-0-1-2, in any domain or none.
func AddressInName(name string) (string, bool) {
	label, _, _ := strings.Cut(name, ".")
	dashed, found := strings.CutPrefix(label, "ip-")
	ip, err := netip.ParseAddr(strings.ReplaceAll(dashed, "-", "."))
	return ip.String(), found && err == nil && ip.Is4()
}
