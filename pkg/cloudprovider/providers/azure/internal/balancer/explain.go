package balancer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

// retag is arm.ApplyTags, and returns the change if there is one.
func retag(summary string, tags *arm.Tags, wanted map[string]string, system []string) []change {
	before := maps.Clone(*tags)
	if !arm.ApplyTags(tags, wanted, system) {
		return nil
	}
	c := change{Summary: summary}
	c.Old, c.New = arm.ContrastTags(before, *tags)
	return []change{c}
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// pathSettings is how many of a rule's settings, from the first, say where its traffic goes.
const pathSettings = 5

func (s ruleSpec) settings() []string {
	return []string{
		"port " + s.describe(), "frontend " + s.frontend, "pool " + cmp.Or(s.pool, "none"),
		fmt.Sprint("backend port ", s.backPort), "floating IP " + onOrOff(s.floating),
		"probe " + cmp.Or(s.probe, "none"), fmt.Sprintf("idle timeout %dm", s.idle), "TCP reset " + onOrOff(s.reset),
		"outbound SNAT " + onOrOff(!s.noSNAT), "distribution " + string(s.distribution),
	}
}

// text continues describe.
func (s ruleSpec) text() string { return strings.Join(s.settings()[1:pathSettings], ", ") }

func ruleChange(old, wanted ruleSpec) change {
	c := change{Summary: "change the rule for " + wanted.describe()}
	var from, to []string
	after := wanted.settings()
	for i, setting := range old.settings() {
		if setting != after[i] {
			from, to, c.Destructive = append(from, setting), append(to, after[i]), c.Destructive || i < pathSettings
		}
	}
	c.Old, c.New = strings.Join(from, ", "), strings.Join(to, ", ")
	return c
}

func (s probeSpec) text() string {
	return fmt.Sprintf("%s:%d%s every %ds, down after %d", strings.ToUpper(s.protocol), s.port, s.path, s.interval, s.count)
}

func probeChange(old *probe, wanted wantedProbe) change {
	if specOfProbe(old) == wanted.spec {
		return change{Summary: fmt.Sprintf("rename the probe of port %d", wanted.spec.port), Old: arm.Value(old.Name), New: wanted.name}
	}
	return change{Summary: fmt.Sprintf("change the probe of port %d", wanted.spec.port), Old: specOfProbe(old).text(), New: wanted.spec.text()}
}

// probeTurnover shows a probe that takes another's place as one change, since one write swaps
// the two and no backend goes unprobed.
func (s share) probeTurnover(added []wantedProbe, removed []*probe, probeOf map[string]string) []change {
	var changes []change
	for _, old := range removed {
		heirs := s.heirsOf(old, probeOf)
		for _, heir := range heirs {
			changes = append(changes, probeChange(old, heir))
		}
		if added = without(added, heirs); len(heirs) == 0 {
			changes = append(changes, change{Summary: fmt.Sprintf("remove the probe of port %d", specOfProbe(old).port), Old: specOfProbe(old).text(), Destructive: true})
		}
	}
	for _, w := range added {
		changes = append(changes, change{Summary: fmt.Sprintf("add the probe of port %d", w.spec.port), New: w.spec.text()})
	}
	return changes
}

// heirsOf returns the probes of the rules that had the old one, and of new rules that probe its port.
func (s share) heirsOf(old *probe, probeOf map[string]string) (heirs []wantedProbe) {
	for _, w := range s.rules {
		had, existed := probeOf[strings.ToLower(w.name)]
		if w.probe != nil && !slices.Contains(heirs, *w.probe) && (had == lower(old.Name) || !existed && w.probe.spec.port == specOfProbe(old).port) {
			heirs = append(heirs, *w.probe)
		}
	}
	return heirs
}

func frontendText(f *frontend) string {
	if id := publicIPOf(f); id != "" {
		return "public IP " + id.Name()
	}
	subnet := " in the subnet " + arm.Of(arm.Value(arm.Value(f.Properties).Subnet).ID).Name()
	if address := privateAddressOf(f); address.IsValid() {
		return address.String() + subnet
	}
	return "a new " + string(privateFamily(f)) + " address" + subnet
}

func publicIPText(ip *publicIP) string {
	text := "no address"
	if address := addressOf(ip); address.IsValid() {
		text = address.String()
	}
	if label := arm.Value(arm.Value(arm.Value(ip.Value.Properties).DNSSettings).DomainNameLabel); label != "" {
		text += ", DNS label " + label
	}
	return text
}

func (r *request) newPublicIPText(family v1.IPFamily) string {
	text := fmt.Sprintf("%s in the group %s", family, r.publicIPGroup().Name())
	if id := r.Pin(family).PrefixID; id != "" {
		text += ", from the prefix " + arm.ID(id).Name()
	}
	if label := arm.Value(r.DNSLabel); label != "" {
		text += ", DNS label " + label
	}
	var tags []string
	for key, value := range r.publicIPTags(nil) {
		tags = append(tags, key+"="+value)
	}
	if len(tags) > 0 {
		text += ", tags " + phrase.List(tags)
	}
	return text
}

func poolsText(l layout) string {
	var texts []string
	for _, pool := range l.BackendAddressPools {
		texts = append(texts, fmt.Sprintf("pool %s with %s", arm.Value(pool.Name), phrase.Count(pools.Size(pool), "member")))
	}
	return phrase.List(texts)
}
