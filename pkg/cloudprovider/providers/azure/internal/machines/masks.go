package machines

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// NodeCIDRMasks returns the sizes that the tags of a Node's scale set give, or zero. A pod
// range cannot be changed later, so the tags are no older than the Node.
func (n *Nodes) NodeCIDRMasks(ctx context.Context, node *v1.Node) (ipv4, ipv6 int, err error) {
	if !Managed(node) {
		return 0, 0, nil
	}
	id, err := n.directory.setOf(ctx, node)
	if err != nil || id == "" {
		return 0, 0, err
	}
	now := time.Now()
	for _, since := range []time.Time{sinceArrival(node, now), now} {
		sets, err := n.directory.sets.of(groupOf(id)).Since(ctx, since)
		if err != nil {
			return 0, 0, err
		}
		if i := slices.IndexFunc(sets, func(set *arm.Resource[setModel]) bool { return set.ID.Is(id) }); i >= 0 {
			ipv4, err4 := maskIn(sets[i], "kubernetesNodeCIDRMaskIPV4", 32)
			ipv6, err6 := maskIn(sets[i], "kubernetesNodeCIDRMaskIPV6", 128)
			return ipv4, ipv6, errors.Join(err4, err6)
		}
	}
	return 0, 0, fmt.Errorf("the resource group %s lists no scale set %s", groupOf(id).Name(), id.Name())
}

// setOf is empty for a plain VM.
func (d *Directory) setOf(ctx context.Context, node *v1.Node) (arm.ID, error) {
	if id, ok := ParseProviderID(node.Spec.ProviderID); ok && inUniformSet(id) {
		return id.Parent(), nil
	}
	m, err := d.WithPrivateAddresses(ctx, node)
	if err != nil {
		return "", err
	}
	return m.Set, nil
}

func maskIn(set *arm.Resource[setModel], tag string, bits int) (int, error) {
	text := strings.TrimSpace(arm.Tag(set.Value.Tags, tag))
	if text == "" {
		return 0, nil
	}
	mask, err := strconv.Atoi(text)
	if err != nil || mask < 1 || mask > bits {
		return 0, fmt.Errorf("the tag %s of the scale set %s is %q: give a prefix length from 1 to %d, or remove the tag", tag, set.ID.Name(), text, bits)
	}
	return mask, nil
}
