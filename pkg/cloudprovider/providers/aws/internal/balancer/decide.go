package balancer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

const replaceAdvice = "Restore the annotation, or make a second Service and move clients to its address"

// decider works out the changes that bring what was seen to what is requested.
type decider struct {
	*request
	plan
	seen *observed

	// adopted is true of a balancer that lacks our mark and whose Service has not opted in.
	// It gets only the changes that the official provider would make.
	adopted bool
	fallbacks

	// These are what the balancer will have.
	subnets   []subnet
	groups    []string
	dualStack bool
	nodeRules []rule
}

// fallbacks shape a second plan, after AWS has refused a change of the first.
type fallbacks struct {
	// replaceProbes makes new target groups where a probe's protocol or interval changes.
	replaceProbes bool
	// noSharedGroup gives the balancer a rule of its own on the Nodes.
	noSharedGroup bool
}

var (
	errProbeIsFixed      = errors.New("AWS does not change this health check in place")
	errSharedGroupDenied = errors.New("the IAM policy does not allow this group")
)

// after reports whether an error calls for a fallback that is not in use yet, and turns that on.
func (f *fallbacks) after(err error) bool {
	before := *f
	f.replaceProbes = f.replaceProbes || errors.Is(err, errProbeIsFixed)
	f.noSharedGroup = f.noSharedGroup || errors.Is(err, errSharedGroupDenied)
	return *f != before
}

// admit refuses, before anything else is read, a request that must change nothing.
func admit(r *request, found *balancer) error {
	problems := r.Errors
	if found == nil {
		problems = slices.Concat(problems, r.Doubts)
	} else if found.kind != r.Kind {
		// Other findings were judged for the wrong kind.
		problems = []string{fmt.Sprintf("%stype asks for a %s balancer, and the %s one cannot be changed into that. %s", annotation.Prefix, r.Kind, found.kind, replaceAdvice)}
	}
	if len(problems) > 0 {
		return account.Invalid("%s", strings.Join(problems, "; "))
	}
	return nil
}

// decide orders the changes so that traffic keeps flowing: what admits it comes first, and
// what is no longer needed goes last.
func decide(r *request, seen *observed, f fallbacks) (*decider, error) {
	d := &decider{request: r, seen: seen, fallbacks: f}
	if b := seen.balancer; b != nil && !r.ApplyAll {
		own := seen.ownGroup(r.owner, r.Kind)
		d.adopted = !r.marks(seen.tags[b.id]) && (own == nil || !r.marks(own.tags))
	}
	if err := d.checkScheme(); err != nil {
		return nil, err
	}
	decideKind := d.decideClassic
	if r.Kind == annotation.Network {
		decideKind = d.decideNetwork
	}
	if err := decideKind(); err != nil {
		return nil, err
	}
	d.warnOfUnusable(seen, r.cluster.TagKey())
	if len(r.ranges) > len(r.sources(d.dualStack)) {
		d.notice(false, "the IPv6 source ranges have no effect, since the balancer has no IPv6 address")
	}
	return d, nil
}

// hold reports a setting that an adopted balancer does not get.
func (d *decider) hold(what string) {
	why := "the official provider made this balancer and did not apply that"
	if d.seen.tags == nil {
		why = "the official provider would not apply that, and without elasticloadbalancing:DescribeTags this balancer counts as one that it made"
	}
	d.notice(false, "%s is not applied, since %s: to apply it, annotate the Service with %s=true", what, why, annotation.ApplyAll)
}

// checkScheme lets an adopted balancer go on as it did under the official provider. Any other
// gets no change, so that no port is opened to a wider audience than its owner thinks.
func (d *decider) checkScheme() error {
	b := d.seen.balancer
	if b == nil || b.internal == d.Internal {
		return nil
	}
	refusal := fmt.Sprintf("%sinternal asks for the balancer to be %s, but it is %s and that cannot change. %s", annotation.Prefix, schemeText(d.Internal), schemeText(b.internal), replaceAdvice)
	if !d.adopted {
		return account.Invalid("%s", refusal)
	}
	d.notice(true, "%s", refusal)
	return nil
}

// decideFamilies sets dualStack. The obstacle, if not empty, is why the balancer cannot be so.
func (d *decider) decideFamilies(obstacle string) error {
	d.dualStack = d.seen.balancer.dualStack()
	switch {
	case d.adopted && (d.dualStack || !d.wantsIPv6):
	case !d.wantsIPv6:
		d.dualStack = false
	case obstacle == "" && d.adopted:
		d.hold("IPv6 in spec.ipFamilies")
	case obstacle == "":
		d.dualStack = true
	case d.needsIPv6 && !d.adopted:
		return account.Invalid("the Service requires IPv6, but %s", obstacle)
	default:
		d.dualStack = false
		d.notice(false, "the balancer has IPv4 addresses only, since %s", obstacle)
	}
	return nil
}

// reading returns the annotations as they apply to the listeners. stillOfficial says whether
// some listener is as the official reading has it and not as ours does.
func (d *decider) reading(stillOfficial func(port) bool) *annotation.Settings {
	if d.adopted && slices.ContainsFunc(d.ports, stillOfficial) {
		d.hold("what differs only by spaces or letter case in " + annotation.Prefix + "ssl-ports or backend-protocol")
		return &d.Official
	}
	return &d.Settings
}
