package disks

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// faultDomains are the zone labels of machines that have no zone. A disk that has none suits them all.
var faultDomains = []string{"0", "1", "2", "3", "4"}

func regionOf(location string) string { return strings.ToLower(strings.ReplaceAll(location, " ", "")) }

func firstZone(zones []*string) string {
	if len(zones) == 0 {
		return ""
	}
	return arm.Value(zones[0])
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// zonesFor turns the Nodes' zone labels into the zones in which to try for a disk, best first.
// An empty one stands for no zone.
func zonesFor(kind sku, region string, labels []string) (zones []string, err error) {
	if len(labels) == 0 {
		return []string{""}, nil
	}
	for _, label := range labels {
		zone, inRegion := strings.CutPrefix(strings.ToLower(label), region+"-")
		if !isNumber(zone) {
			continue
		}
		if !inRegion || kind.everyZone() {
			zone = ""
		}
		if !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	if len(zones) == 0 {
		return nil, fmt.Errorf("the Nodes' zones (%.200s) are not in region %s: set parameter location to their region, or limit the class with allowedTopologies",
			strings.Join(labels, ", "), region)
	}
	return zones, nil
}

// labelsFor returns the zone labels of the Nodes that can have a disk, or none if all in its
// region can. Those that were asked for show how the cluster labels its Nodes.
func labelsFor(v *disk, asked []string) []string {
	switch {
	case v.zone != "":
		return []string{v.region + "-" + v.zone}
	case v.sku.everyZone() || len(asked) == 0:
		return nil
	}
	labels := slices.Clone(faultDomains)
	for _, label := range asked {
		if isNumber(label) && !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels
}
