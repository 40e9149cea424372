package disks

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/storageclass"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	ultraIOPS, ultraThroughput = 500, 100
	leastPerformancePlusGiB    = 513
)

// plan is how to make a request's disk.
type plan struct {
	id   arm.ID
	disk armcompute.Disk
	// zones are to be tried in turn. An empty one stands for no zone.
	zones []string
}

var diskNameForm = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]{0,78}\w)?$`)

// planDisk names every mistake in a request. Even then the plan has the best ID that can be
// told, since the disk may have been made before the class was changed.
func planDisk(h home, owner cluster, request cloudprovider.VolumeRequest) (plan, error) {
	c, problems := parseClass(request.Parameters)
	// Advice that rests on a parameter which could not be read would mislead.
	readable := len(problems) == 0

	name := cmp.Or(fillIn(c.name, request), request.Name)
	if !diskNameForm.MatchString(name) {
		problems = append(problems, fmt.Errorf("parameter diskName gives %.100q: use at most 80 letters, digits, _, . and -, with a letter or digit at each end", name))
		name = request.Name
	}
	p := plan{id: groupID(cmp.Or(c.subscription, h.subscription), cmp.Or(c.group, h.group)).Compute("disks", name)}

	kind, region := skuNamed(cmp.Or(c.sku, c.skuAlias, defaultSKU)), regionOf(cmp.Or(c.location, h.location))
	size := storageclass.InGiB(request.Bytes)
	if c.performancePlus {
		size = max(size, leastPerformancePlusGiB)
	}
	tags, tagsErr := classTags(c.tags, cmp.Or(c.tagDelimiter, ","), request)
	var zonesErr error
	if p.zones, zonesErr = zonesFor(kind, region, request.Zones); readable {
		problems = slices.Concat(problems, c.conflicts(h, kind), []error{
			cmp.Or(kind.checkSize(size), checkLimit(size, request.LimitBytes)), c.checkAccess(request), zonesErr,
		})
	}
	if err := storageclass.Join(append(problems, tagsErr)...); err != nil {
		return p, invalid("%w", err)
	}

	maps.Copy(tags, owner.marks(request))
	// An attachment is told nothing of the class.
	if c.caching != "" {
		tags[cachingTag] = &c.caching
	}
	if c.accelerated {
		tags[acceleratorTag] = new("true")
	}
	p.disk = armcompute.Disk{
		Location: &region, Tags: tags, Properties: c.properties(kind, size),
		SKU: &armcompute.DiskSKU{Name: new(armcompute.DiskStorageAccountTypes(kind.name))},
	}
	if h.edgeZone != "" && region == h.location {
		p.disk.ExtendedLocation = &armcompute.ExtendedLocation{Name: &h.edgeZone, Type: new(armcompute.ExtendedLocationTypesEdgeZone)}
		p.zones = []string{""}
	}
	return p, nil
}

// in returns the disk to make in a zone.
func (p plan) in(zone string) *armcompute.Disk {
	if zone != "" {
		p.disk.Zones = []*string{&zone}
	}
	return &p.disk
}

func (c class) conflicts(h home, kind sku) (problems []error) {
	refuse := func(applies bool, format string, args ...any) {
		if applies {
			problems = append(problems, fmt.Errorf("parameter "+format, args...))
		}
	}
	const tunableOnly = "%s does not suit %s: remove it, or set skuName to PremiumV2_LRS or UltraSSD_LRS"
	cached := c.caching != "" && c.caching != noCache
	refuse(c.sku != "" && c.skuAlias != "" && c.sku != c.skuAlias, "skuName differs from storageAccountType: remove one")
	refuse(c.iops != 0 && !kind.tunable, tunableOnly, "DiskIOPSReadWrite", kind.name)
	refuse(c.throughput != 0 && !kind.tunable, tunableOnly, "DiskMBpsReadWrite", kind.name)
	refuse(c.sector != 0 && !kind.tunable, tunableOnly, "LogicalSectorSize", kind.name)
	refuse(!slices.Contains([]int32{0, 512, 4096}, c.sector), "LogicalSectorSize is %d: use 4096 or 512", c.sector)
	refuse(cached && kind.tunable, "cachingMode is %s, but %s has no cache: use None", c.caching, kind.name)
	refuse(cached && c.shares > 1, "cachingMode is %s, but a shared disk has no cache: use None, or remove maxShares", c.caching)
	refuse(c.accelerated && kind.name != premiumSKU, "writeAcceleratorEnabled does not suit %s: remove it, or set skuName to %s", kind.name, premiumSKU)
	refuse(c.accelerated && c.caching == writeCache, "writeAcceleratorEnabled does not suit cachingMode ReadWrite: use None or ReadOnly")
	refuse(c.encryptionType != "" && c.encryptionSet == "", "diskEncryptionType needs a key: set diskEncryptionSetID")
	refuse(c.accessPolicy == allowPrivate && c.access == "", "networkAccessPolicy is AllowPrivate: set diskAccessID too")
	refuse(c.accessPolicy != allowPrivate && c.access != "", "diskAccessID is set: remove it, or set networkAccessPolicy to AllowPrivate")
	refuse(c.subscription != "" && !strings.EqualFold(c.subscription, h.subscription) && c.group == "", "subscriptionID is not the cluster's: set resourceGroup too")
	return problems
}

func checkLimit(size, limitBytes int64) error {
	if limitBytes > 0 && size > limitBytes/gib {
		return fmt.Errorf("the disk would have %d GiB, which is over spec.resources.limits.storage: raise or remove that", size)
	}
	return nil
}

func (c class) checkAccess(request cloudprovider.VolumeRequest) error {
	for _, mode := range request.AccessModes {
		if mode != v1.ReadWriteOnce && mode != v1.ReadWriteOncePod && (c.shares <= 1 || !request.Block) {
			return fmt.Errorf("access mode %s needs volumeMode Block, and parameter maxShares above 1: set both, or use ReadWriteOnce", mode)
		}
	}
	return nil
}

func (c class) properties(kind sku, size int64) *armcompute.DiskProperties {
	if kind.name == ultraSKU {
		c.iops, c.throughput = cmp.Or(c.iops, ultraIOPS), cmp.Or(c.throughput, ultraThroughput)
	}
	properties := &armcompute.DiskProperties{
		CreationData: &armcompute.CreationData{
			CreateOption: new(armcompute.DiskCreateOptionEmpty), LogicalSectorSize: ifSet(c.sector), PerformancePlus: ifSet(c.performancePlus),
		},
		DiskSizeGB:          new(int32(size)),
		DiskIOPSReadWrite:   ifSet(int64(c.iops)),
		DiskMBpsReadWrite:   ifSet(int64(c.throughput)),
		BurstingEnabled:     ifSet(c.bursting),
		MaxShares:           ifSet(c.shares),
		NetworkAccessPolicy: new(armcompute.NetworkAccessPolicy(cmp.Or(c.accessPolicy, denyAll))),
		PublicNetworkAccess: new(armcompute.PublicNetworkAccess(cmp.Or(c.publicAccess, noPublicAccess))),
		DiskAccessID:        ifSet(c.access),
	}
	if c.encryptionSet != "" {
		properties.Encryption = &armcompute.Encryption{DiskEncryptionSetID: &c.encryptionSet, Type: new(armcompute.EncryptionType(cmp.Or(c.encryptionType, customerKey)))}
	}
	return properties
}

// ifSet leaves a zero value out of a model.
func ifSet[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
