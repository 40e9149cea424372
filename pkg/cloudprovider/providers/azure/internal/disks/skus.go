package disks

import (
	"fmt"
	"strings"
)

// sku is a kind of disk.
type sku struct {
	name   string
	maxGiB int64
	// tunable disks have their own IOPS, throughput and sector size, and no host cache.
	tunable bool
}

const (
	defaultSKU = "StandardSSD_LRS"
	premiumSKU = "Premium_LRS"
	ultraSKU   = "UltraSSD_LRS"
)

var skus = []sku{
	{defaultSKU, 32767, false},
	{"Standard_LRS", 32767, false},
	{premiumSKU, 32767, false},
	{"PremiumV2_LRS", 65536, true},
	{ultraSKU, 65536, true},
	{"StandardSSD_ZRS", 32767, false},
	{"Premium_ZRS", 32767, false},
}

// skuNamed leaves the limits of a kind that it does not know to ARM.
func skuNamed(name string) sku {
	for _, s := range skus {
		if strings.EqualFold(s.name, name) {
			return s
		}
	}
	return sku{name: name, maxGiB: 1 << 20}
}

func skuNames() (names []string) {
	for _, s := range skus {
		names = append(names, s.name)
	}
	return names
}

// everyZone is true of a disk that any machine of its region can have.
func (s sku) everyZone() bool { return strings.HasSuffix(s.name, "_ZRS") }

func (s sku) checkSize(size int64) error {
	if size > s.maxGiB {
		return fmt.Errorf("%d GiB is too much for a %s disk: ask for at most %dGi", size, s.name, s.maxGiB)
	}
	return nil
}
