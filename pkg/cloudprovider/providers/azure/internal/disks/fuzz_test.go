package disks

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

func FuzzAClassGivesAMarkedDiskOrOneLine(f *testing.F) {
	for _, p := range new(class).parameters() {
		f.Add(p.Name, p.Default, "a=${pvc.metadata.name}")
		f.Add(p.Name, "../\n", "TROPOPAUSE.dev-volume=x")
	}
	f.Fuzz(func(t *testing.T, key, text, tags string) {
		request := claim("a", "tags", tags, key, text)
		p, err := planDisk(testHome, testCluster, request)
		if !isCompute(string(p.id), "disks") {
			t.Fatalf("the ID is %q", p.id)
		}
		if err != nil {
			if !errors.Is(err, cloudprovider.ErrInvalidRequest) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%q", err)
			}
			return
		}
		made := &disk{resource: &arm.Resource[armcompute.Disk]{}, tags: p.disk.Tags}
		if testCluster.checkMade(made) != nil || made.madeFor() != request.Name || made.retained() || len(made.tags) >= 50 {
			t.Fatalf("the tags are %q", slices.Sorted(maps.Keys(made.tags)))
		}
	})
}
