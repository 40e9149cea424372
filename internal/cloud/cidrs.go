package cloud

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Masker asks how large Nodes' pod ranges should be.
type Masker struct {
	cloud  *Cloud
	masker cloudprovider.NodeCIDRMasker
}

// Masker reports false if the provider has no say in that.
func (c *Cloud) Masker() (*Masker, bool) {
	masker, ok := c.provider.(cloudprovider.NodeCIDRMasker)
	if !ok {
		return nil, false
	}
	return &Masker{cloud: c, masker: masker}, true
}

// Masks returns the prefix lengths for a Node. Zero means no preference.
func (m *Masker) Masks(ctx context.Context, node *v1.Node) (ipv4, ipv6 int, err error) {
	err = m.cloud.call(ctx, "NodeCIDRMasks", m.cloud.readTimeout, func(ctx context.Context) (err error) {
		ipv4, ipv6, err = m.masker.NodeCIDRMasks(ctx, node.DeepCopy())
		return err
	})
	return ipv4, ipv6, err
}
