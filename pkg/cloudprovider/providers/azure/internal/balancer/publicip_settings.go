package balancer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

func (r *request) newPublicIP(family v1.IPFamily, zones []string) *armnetwork.PublicIPAddress {
	p := &armnetwork.PublicIPAddressPropertiesFormat{
		PublicIPAllocationMethod: new(armnetwork.IPAllocationMethodStatic), PublicIPAddressVersion: new(armnetwork.IPVersion(family)), IPTags: r.ipTags(),
	}
	ip := &armnetwork.PublicIPAddress{
		Location: &r.settings.Location, ExtendedLocation: r.edgeZone(), Properties: p,
		SKU: &armnetwork.PublicIPAddressSKU{Name: new(armnetwork.PublicIPAddressSKUNameStandard)},
	}
	if len(zones) > 0 {
		ip.Zones = to.SliceOfPtrs(zones...)
	}
	if id := r.Pin(family).PrefixID; id != "" {
		p.PublicIPPrefix = &armnetwork.SubResource{ID: &id}
	}
	r.mark(&ip.Tags)
	setOfficial(&ip.Tags, serviceTags, r.key())
	setOfficial(&ip.Tags, clusterTags, r.cluster)
	if label := arm.Value(r.DNSLabel); label != "" {
		p.DNSSettings = &armnetwork.PublicIPAddressDNSSettings{DomainNameLabel: &label}
		setOfficial(&ip.Tags, labelTags, r.key())
	}
	arm.ApplyTags(&ip.Tags, r.publicIPTags(ip.Tags), nil)
	return ip
}

// publicIPTags are those that the config and the Service want on a public IP that has these.
func (r *request) publicIPTags(has arm.Tags) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, r.settings.Tags.Wanted)
	for key, value := range r.PublicIPTags {
		maps.DeleteFunc(tags, func(other, _ string) bool { return strings.EqualFold(other, key) })
		tags[key] = value
	}
	maps.DeleteFunc(tags, func(key, _ string) bool { return showsOwner(key, has) })
	return tags
}

func (r *request) ipTags() []*armnetwork.IPTag {
	tags := []*armnetwork.IPTag{}
	for _, kind := range slices.Sorted(maps.Keys(r.IPTags)) {
		tags = append(tags, &armnetwork.IPTag{IPTagType: &kind, Tag: new(r.IPTags[kind])})
	}
	return tags
}

func ipTagTexts(tags []*armnetwork.IPTag) (texts []string) {
	for _, tag := range present(tags) {
		texts = append(texts, lower(tag.IPTagType)+"="+lower(tag.Tag))
	}
	return slices.Sorted(slices.Values(texts))
}

// keepUp changes the draft of a public IP that exists. Of the Services that share one, the
// first sets its tags, or each would undo the other's.
func (r *request) keepUp(stored *publicIP, draft *armnetwork.PublicIPAddress, shared bool) (changes []change, refusals []string) {
	name, managed := stored.ID.Name(), r.manages(stored)
	draft.Properties = new(arm.Value(draft.Properties))
	if listed := strings.Join(append(users(draft.Tags), r.key()), ","); managed && !r.listedIn(draft.Tags) && len(listed) <= arm.LongestTagValue {
		changes = append(changes, change{Summary: "add the Service to the tags of the public IP " + name, Old: strings.Join(users(draft.Tags), ","), New: listed})
		setOfficial(&draft.Tags, serviceTags, listed)
		r.mark(&draft.Tags)
	} else if managed && !r.listedIn(draft.Tags) {
		refusals = append(refusals, fmt.Sprintf("the tag %s of the public IP %s has no room for this Service, so the address may outlive its last user: remove that tag to make the address your own", serviceTags[0], name))
	}
	first := managed && r.isKey(users(draft.Tags)[0])
	if first {
		changes = append(changes, retag("set the tags of the public IP "+name, &draft.Tags, r.publicIPTags(draft.Tags), r.settings.Tags.System)...)
	}
	switch {
	case !first || r.IPTags == nil || slices.Equal(ipTagTexts(draft.Properties.IPTags), ipTagTexts(r.ipTags())):
	case r.settings.Balancers.MutableIPTags:
		old, wanted := phrase.Lists(ipTagTexts(draft.Properties.IPTags), ipTagTexts(r.ipTags()))
		changes = append(changes, change{Summary: "set the IP tags of the public IP " + name, Old: old, New: wanted})
		draft.Properties.IPTags = r.ipTags()
	default:
		refusals = append(refusals, fmt.Sprintf("%s is not applied, since that takes a new address: undo the edit, create the Service again, or set enableIPTagMutationForExistingPublicIP in the cloud config", annotation.IPTags))
	}

	dns, owner := arm.Value(draft.Properties.DNSSettings), arm.Tag(draft.Tags, labelTags...)
	switch label := lower(dns.DomainNameLabel); {
	case r.DNSLabel == nil || label == *r.DNSLabel:
	case label != "" && !r.isKey(owner) && (owner != "" && (managed || shared) || shared && !managed):
		refusals = append(refusals, fmt.Sprintf("%s is not applied, since the public IP %s has the label %s and another Service uses it: give that label, or remove the annotation", annotation.DNSLabel, name, label))
	case *r.DNSLabel == "":
		if draft.Properties.DNSSettings = nil; managed {
			setOfficial(&draft.Tags, labelTags, "")
		}
		changes = append(changes, change{Summary: "remove the DNS label of the public IP " + name, Old: label, Destructive: true})
	default:
		dns.DomainNameLabel, dns.Fqdn = r.DNSLabel, nil
		if draft.Properties.DNSSettings = &dns; managed {
			setOfficial(&draft.Tags, labelTags, r.key())
		}
		changes = append(changes, change{Summary: "set the DNS label of the public IP " + name, Old: label, New: *r.DNSLabel, Destructive: label != ""})
	}
	return changes, refusals
}
