package local

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/phrase"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// explain turns a change to a balancer into a step of a plan.
func explain(c change) tropopause.Change {
	step := tropopause.Change{Summary: c.String()}
	switch c := c.(type) {
	case createBalancer:
		_, config := sides(differences(cloudapi.BalancerConfig{}, c.balancer.BalancerConfig))
		step.New = config + "; backends " + phrase.List(c.balancer.Backends)
	case setBackends:
		step.Old, step.New = phrase.Lists(c.old, c.backends)
		step.Destructive = !sets.New(c.backends...).HasAll(c.old...)
	case configureBalancer:
		step.Old, step.New = sides(differences(c.old, c.config))
		step.Destructive = !sets.New(c.config.Listeners...).HasAll(c.old.Listeners...) || shutsOut(c.old.SourceRanges, c.config.SourceRanges)
	}
	return step
}

// difference is one setting of a balancer that changes.
type difference struct{ name, old, new string }

// differences can compare lists in order, because we sort all that we write.
func differences(old, wanted cloudapi.BalancerConfig) []difference {
	var differing []difference
	if !slices.Equal(old.Listeners, wanted.Listeners) {
		from, to := phrase.Lists(phrase.Each(old.Listeners), phrase.Each(wanted.Listeners))
		differing = append(differing, difference{"listeners", from, to})
	}
	if !slices.Equal(old.SourceRanges, wanted.SourceRanges) {
		from, to := phrase.Lists(phrase.Each(orEveryone(old.SourceRanges)), phrase.Each(orEveryone(wanted.SourceRanges)))
		differing = append(differing, difference{"source ranges", from, to})
	}
	if old.AffinitySeconds != wanted.AffinitySeconds {
		differing = append(differing, difference{"affinity", affinityText(old.AffinitySeconds), affinityText(wanted.AffinitySeconds)})
	}
	if old.HealthCheck != wanted.HealthCheck {
		differing = append(differing, difference{"health check", healthCheckText(old.HealthCheck), healthCheckText(wanted.HealthCheck)})
	}
	return differing
}

func sides(differing []difference) (string, string) {
	var from, to []string
	for _, d := range differing {
		from, to = append(from, d.name+" "+d.old), append(to, d.name+" "+d.new)
	}
	return strings.Join(from, "; "), strings.Join(to, "; ")
}

func affinityText(seconds int32) string {
	if seconds == 0 {
		return "off"
	}
	return fmt.Sprintf("%ds", seconds)
}

func healthCheckText(check cloudapi.HealthCheck) string {
	return fmt.Sprintf("%s on port %d", check.Path, check.Port)
}

func orEveryone(ranges []netip.Prefix) []netip.Prefix {
	if len(ranges) == 0 {
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}
	}
	return ranges
}

// shutsOut reports whether an old range lies within no wanted one. IPv6 ranges match no client.
func shutsOut(old, wanted []netip.Prefix) bool {
	return slices.ContainsFunc(orEveryone(old), func(admitted netip.Prefix) bool {
		return admitted.Addr().Is4() && !slices.ContainsFunc(orEveryone(wanted), func(p netip.Prefix) bool {
			return p.Bits() <= admitted.Bits() && p.Contains(admitted.Addr())
		})
	})
}
