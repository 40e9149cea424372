package machines

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// NICOf returns the primary NIC that a Node's VM names, or nothing if the VM is not listed.
// Unlike Of, it does not need that NIC to be readable.
func (d *Directory) NICOf(ctx context.Context, node *v1.Node) (arm.ID, error) {
	m, err := d.find(ctx, node, sinceArrival(node, time.Now()))
	if errors.Is(err, upstream.InstanceNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return m.PrimaryNIC, nil
}
