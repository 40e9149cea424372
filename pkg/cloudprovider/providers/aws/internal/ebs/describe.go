package ebs

import (
	"context"
	"fmt"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// DescribeVolume shows any disk of the account, whoever made it.
func (d *Disks) DescribeVolume(ctx context.Context, volumeID string) ([]cloudprovider.Resource, error) {
	v, err := d.read(ctx, volumeID)
	if v == nil {
		return nil, err
	}
	detail := fmt.Sprintf("%s, %s, zone %s, %s", phrase.Size(v.gib*gib), v.kind, v.zone, v.state)
	for _, a := range v.attachments {
		detail += fmt.Sprintf(", on %s as %s (%s)", a.instance, a.device, a.state)
	}
	if len(v.attachments) == 0 {
		detail += ", not attached"
	}
	return []cloudprovider.Resource{{Kind: "EBS volume", ID: v.id, Detail: detail}}, nil
}
