package config

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tropopause/tropopause/internal/suggest"
)

const serviceGateway = "the service gateway"

func (r *reader) sku(v *value) {
	r.leaveBalancersIf(v.text == "basic", v, "Basic load balancers are not supported", "upgrade the balancer, then set the key to standard")
	r.refuseIf(v.text == "service", v, serviceGateway, keepOfficial)
}

// leaveBalancersIf refuses Services alone, so that nodes and routes still work.
func (r *reader) leaveBalancersIf(asked bool, v *value, reason, remedy string) {
	if asked {
		refusal := fmt.Sprintf("%s, so no balancer is made, changed or deleted; %s", reason, remedy)
		r.warn(v, "%s", refusal)
		r.Balancers.Refusal = cmp.Or(r.Balancers.Refusal, fmt.Sprintf("%s in the cloud config: %s", v.key.name, refusal))
	}
}

func (r *reader) presetPools(v *value) {
	if v.text == "" {
		return
	}
	choices := []string{"internal", "external", "all"}
	choice, ok := pick(v.text, choices...)
	switch {
	case !ok:
		r.FailIf(false, v.line, "%s: unknown value; %s", v.key.name, suggest.Hint(v.text, choices))
		v.useDefault()
	case choice != v.text:
		r.warn(v, "read as %s, but the official manager ignores it; write it in lower case", choice)
		v.text = choice
	}
	r.Balancers.PresetInternalPools = choice == "internal" || choice == "all"
	r.Balancers.PresetPublicPools = choice == "external" || choice == "all"
}

func (r *reader) probePort(v *value) {
	if v.positive() > math.MaxUint16 {
		r.FailIf(r.Balancers.SharedProbe, v.line, "%s: must be from 1 to 65535, or 0 for the default", v.key.name)
		v.useDefault()
	}
	r.Balancers.SharedProbePort = v.count()
}
