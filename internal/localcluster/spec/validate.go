package spec

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	maxNodes = 100
	maxZones = 10
	maxArgs  = 100
	// Lower ports need root.
	minPort = 1024
)

// lengths are the prefix lengths that a range may have. The longest pod range
// is the share of one node.
type lengths struct{ shortest, longest int }

func validate(c *Cluster) field.ErrorList {
	s, path := c.Spec, field.NewPath("spec")
	problems := slices.Concat(
		validateName(field.NewPath("metadata", "name"), c.Metadata.Name),
		validateNodes(path.Child("nodes"), s.Nodes),
		validateNetworking(path.Child("networking"), s.Networking, min(*s.Nodes.Count, maxNodes)),
	)
	if port := s.APIServer.Port; port != 0 && (port < minPort || port > math.MaxUint16) {
		problems = append(problems, field.Invalid(path.Child("apiServer", "port"), port,
			fmt.Sprintf("must be from %d to %d, or 0 for a free port", minPort, math.MaxUint16)))
	}
	return slices.Concat(problems,
		validateRealNodes(path, s),
		validateManager(path.Child("coreManager"), s.CoreManager.Implementation, s.CoreManager.ExtraArgs, Tropopause, Stock, None),
		validateManager(path.Child("cloudManager"), s.CloudManager.Implementation, s.CloudManager.ExtraArgs, Tropopause, None),
	)
}

func validateManager(path *field.Path, got Implementation, args []string, known ...Implementation) (problems field.ErrorList) {
	if !slices.Contains(known, got) {
		problems = append(problems, field.NotSupported(path.Child("implementation"), shown(string(got)), known))
	}
	if got == None && len(args) > 0 {
		return append(problems, field.Forbidden(path.Child("extraArgs"), "the implementation is none, so nothing would get these flags: remove them"))
	}
	return append(problems, validateArgs(path.Child("extraArgs"), args)...)
}

func validateName(path *field.Path, name string) field.ErrorList {
	if name == "" || len(content.IsLabelValue(name)) > 0 {
		return field.ErrorList{field.Invalid(path, shown(name), "use 1 to 63 letters, digits, '-', '.' or '_', with a letter or digit at each end")}
	}
	return nil
}

func validateNodes(path *field.Path, nodes Nodes) (problems field.ErrorList) {
	if count := *nodes.Count; count < 1 || count > maxNodes {
		problems = append(problems, field.Invalid(path.Child("count"), count, fmt.Sprintf("must be from 1 to %d", maxNodes)))
	}
	if count := max(*nodes.Count, 0); nodes.ControlPlane < 0 || nodes.ControlPlane > count {
		problems = append(problems, field.Invalid(path.Child("controlPlane"), nodes.ControlPlane, fmt.Sprintf("must be from 0 to the count of nodes, %d", count)))
	}
	path = path.Child("zones")
	if len(nodes.Zones) > maxZones {
		return append(problems, field.TooMany(path, len(nodes.Zones), maxZones))
	}
	for i, zone := range nodes.Zones {
		problems = append(problems, validateName(path.Index(i), zone)...)
		if slices.Contains(nodes.Zones[:i], zone) {
			problems = append(problems, field.Duplicate(path.Index(i), shown(zone)))
		}
	}
	return problems
}

func validateNetworking(path *field.Path, n Networking, nodes int32) field.ErrorList {
	podPath, servicePath := path.Child("podCIDRs"), path.Child("serviceCIDRs")
	podLengths := [2]lengths{{8, 24}, {48, 64}}
	pods, problems := parseRanges(podPath, n.PodCIDRs, podLengths)
	services, serviceProblems := parseRanges(servicePath, n.ServiceCIDRs, [2]lengths{{12, 28}, {108, 124}})
	problems = append(problems, serviceProblems...)
	for i, pod := range pods {
		if !pod.IsValid() {
			continue
		}
		share := podLengths[i].longest
		if room := int32(1) << (share - pod.Bits()); room < nodes {
			problems = append(problems, field.Invalid(podPath.Index(i), pod.String(),
				fmt.Sprintf("has a /%d for only %d of the %d nodes: use a larger range", share, room, nodes)))
		}
		if pod.Overlaps(services[i]) {
			problems = append(problems, field.Invalid(servicePath.Index(i), services[i].String(), "must not overlap the pod range "+pod.String()))
		}
	}
	return problems
}

// parseRanges returns the IPv4 and the IPv6 range. One that is absent or wrong
// is the zero value.
func parseRanges(path *field.Path, cidrs []string, allowed [2]lengths) (ranges [2]netip.Prefix, problems field.ErrorList) {
	if len(cidrs) > len(ranges) {
		return ranges, field.ErrorList{field.TooMany(path, len(cidrs), len(ranges))}
	}
	for i, cidr := range cidrs {
		prefix, err := netip.ParsePrefix(cidr)
		var fix string
		switch {
		case err != nil || prefix.Addr().Is4In6():
			fix = "must be a CIDR, such as 10.244.0.0/16 or fd00:244::/56"
		case prefix.Addr().Is4() != (i == 0):
			fix = "the first range must be IPv4, and the second IPv6"
		case prefix.Bits() < allowed[i].shortest || prefix.Bits() > allowed[i].longest:
			fix = fmt.Sprintf("the length must be from /%d to /%d", allowed[i].shortest, allowed[i].longest)
		case prefix != prefix.Masked():
			fix = fmt.Sprintf("has bits set past its length: did you mean %s?", prefix.Masked())
		case !prefix.Addr().IsGlobalUnicast():
			fix = "must not be a loopback, link-local, multicast or unspecified range"
		default:
			ranges[i] = prefix
			continue
		}
		problems = append(problems, field.Invalid(path.Index(i), shown(cidr), fix))
	}
	return ranges, problems
}

func canonicalCIDR(cidr string) string {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr)); err == nil {
		return prefix.String()
	}
	return cidr
}

func validateArgs(path *field.Path, args []string) (problems field.ErrorList) {
	if len(args) > maxArgs {
		return field.ErrorList{field.TooMany(path, len(args), maxArgs)}
	}
	for i, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") || strings.Trim(name, "-") == "" || strings.ContainsAny(name, " \t\n") {
			// The value may be a secret.
			problems = append(problems, field.Invalid(path.Index(i), field.OmitValueType{}, "must be one flag, written as --name=value"))
		}
	}
	return problems
}

// Kept returns what a run with no file takes over from this one: the part that
// cannot change, and which managers are left out, as the user may have installed
// others in their place.
func (c *Cluster) Kept() *Cluster {
	kept := &Cluster{TypeMeta: c.TypeMeta, Metadata: c.Metadata, Spec: ClusterSpec{Nodes: c.Spec.Nodes, Networking: c.Spec.Networking}}
	kept.Spec.Nodes.Images = nil
	if c.Spec.CoreManager.Implementation == None {
		kept.Spec.CoreManager.Implementation = None
	}
	if c.Spec.CloudManager.Implementation == None {
		kept.Spec.CloudManager.Implementation = None
	}
	return kept
}

// ValidateUpdate names every fixed field in which c differs from the cluster as
// it was created.
func (c *Cluster) ValidateUpdate(old *Cluster) error {
	var problems field.ErrorList
	check := func(path *field.Path, now, was any) {
		if !equality.Semantic.DeepEqual(now, was) {
			problems = append(problems, field.Invalid(path, now, fmt.Sprintf("the cluster was created with %v", was)))
		}
	}
	nodes, networking := field.NewPath("spec", "nodes"), field.NewPath("spec", "networking")
	check(field.NewPath("metadata", "name"), c.Metadata.Name, old.Metadata.Name)
	check(nodes.Child("count"), *c.Spec.Nodes.Count, *old.Spec.Nodes.Count)
	check(nodes.Child("zones"), c.Spec.Nodes.Zones, old.Spec.Nodes.Zones)
	check(nodes.Child("real"), c.Spec.Nodes.Real, old.Spec.Nodes.Real)
	check(nodes.Child("controlPlane"), c.Spec.Nodes.ControlPlane, old.Spec.Nodes.ControlPlane)
	check(networking.Child("podCIDRs"), c.Spec.Networking.PodCIDRs, old.Spec.Networking.PodCIDRs)
	check(networking.Child("serviceCIDRs"), c.Spec.Networking.ServiceCIDRs, old.Spec.Networking.ServiceCIDRs)
	return oneLine(problems)
}
