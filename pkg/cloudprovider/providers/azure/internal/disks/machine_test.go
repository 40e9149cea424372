package disks

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

func diskNamed(name string) *disk {
	id := testHome.usualID(name)
	return &disk{resource: &arm.Resource[armcompute.Disk]{ID: id}, id: id, region: "eastus2", sku: skuNamed(defaultSKU), gib: 10, shares: 1}
}

func TestEachDiskGetsTheLowestFreeLUNAndKeepsIt(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		someLUNs := rapid.SliceOfNDistinct(rapid.Int32Range(0, luns-1), 0, 40, rapid.ID)
		m := &machine{ID: "vm", Location: "eastus2"}
		m.Properties.Storage = &storage{DataDisks: []*armcompute.DataDisk{}}
		recorded, most := someLUNs.Draw(t, "recorded"), rapid.SampledFrom([]int{4, 16, luns}).Draw(t, "most")
		taken, staying := slices.Clone(recorded), 0
		for _, lun := range someLUNs.Draw(t, "theirs") {
			leaving := rapid.Bool().Draw(t, "leaving")
			m.Properties.Storage.DataDisks = append(m.dataDisks(), &armcompute.DataDisk{Lun: &lun, ToBeDetached: &leaving})
			if taken = append(taken, lun); !leaving {
				staying++
			}
		}
		theirs := slices.Clone(m.dataDisks())
		for i := range rapid.IntRange(1, 70).Draw(t, "disks") {
			v, lowest := diskNamed(fmt.Sprint("d", i)), int32(0)
			for slices.Contains(taken, lowest) {
				lowest++
			}
			changed, err := m.add(v, most, recorded)
			if lowest > 63 || staying >= most {
				if !errors.Is(err, cloudprovider.ErrExhausted) || m.entryOf(v.id) != nil {
					t.Fatalf("a full machine gives %v", err)
				}
				break
			}
			if err != nil || !changed || *m.entryOf(v.id).Lun != lowest {
				t.Fatalf("got %+v, %v; want LUN %d", m.entryOf(v.id), err, lowest)
			}
			if changed, err := m.add(v, most, nil); changed || err != nil || *m.entryOf(v.id).Lun != lowest {
				t.Fatalf("adding it again gives %t, %v", changed, err)
			}
			taken, staying = append(taken, lowest), staying+1
		}
		if !slices.Equal(m.dataDisks()[:len(theirs)], theirs) {
			t.Fatal("the disks of others have changed")
		}
	})
}

func TestTheCacheIsOffWhereAzureHasNone(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*disk)
		want   string
	}{
		"no tag":   {func(v *disk) { v.tags = nil }, readCache},
		"4095 GiB": {func(v *disk) { v.gib = 4095 }, writeCache},
		"4096 GiB": {func(v *disk) { v.gib = 4096 }, noCache},
		"ultra":    {func(v *disk) { v.sku = skuNamed(ultraSKU) }, noCache},
		"shared":   {func(v *disk) { v.shares = 2 }, noCache},
	} {
		v := diskNamed("a")
		v.tags = arm.Tags{cachingTag: new("readwrite")}
		c.change(v)
		same(t, name, cachingOf(v), c.want)
	}
}
