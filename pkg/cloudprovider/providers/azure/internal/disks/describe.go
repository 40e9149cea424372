package disks

import (
	"context"
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// DescribeVolume shows any disk that the role may read, whoever made it.
func (d *Disks) DescribeVolume(ctx context.Context, volumeID string) ([]cloudprovider.Resource, error) {
	v, err := d.read(ctx, volumeID)
	if v == nil {
		return nil, err
	}
	zone, attachment := "no zone", "not attached"
	if v.zone != "" {
		zone = "zone " + v.region + "-" + v.zone
	}
	if len(v.holders) > 0 {
		var names []string
		for _, holder := range v.holders {
			names = append(names, machineName(holder))
		}
		attachment = "attached to " + phrase.List(names)
	}
	detail := fmt.Sprintf("%s, %s, %s, %s", phrase.Size(v.gib*gib), v.sku.name, zone, attachment)
	if v.resource.Busy() || v.resource.Failed() {
		detail += ", " + strings.ToLower(v.resource.State)
	}
	return []cloudprovider.Resource{{Kind: "managed disk", ID: string(v.id), Detail: detail}}, nil
}
