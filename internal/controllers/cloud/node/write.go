package node

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	baseversion "k8s.io/component-base/version"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/patch"
)

// serverAge says whether a Node may be written whole. That costs the API server a
// third less than a patch, but would drop any field that this client does not know.
type serverAge struct {
	mu             sync.Mutex
	known, noNewer bool
}

func (s *serverAge) allowsUpdates(ctx context.Context, client kubernetes.Interface) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.known {
		var info version.Info
		body, err := client.Discovery().RESTClient().Get().AbsPath("/version").DoRaw(ctx)
		s.known = ctx.Err() == nil
		s.noNewer = err == nil && json.Unmarshal(body, &info) == nil && noNewerThanClient(info.GitVersion)
	}
	return s.noNewer
}

func noNewerThanClient(serverVersion string) bool {
	server, err := utilversion.ParseGeneric(serverVersion)
	return err == nil && utilversion.MustParse(baseversion.DefaultKubeBinaryVersion).AtLeast(utilversion.MajorMinor(server.Major(), server.Minor()))
}

// writeInitialization takes a Node that is not initialised, which the cache keeps
// whole. The API server takes addresses and taints in separate writes. Pods may start
// once the taint goes, so that write is the last.
func (c *controller) writeInitialization(ctx context.Context, node *v1.Node, addresses []v1.NodeAddress, finish func(*v1.Node) *v1.Node) (written *v1.Node, err error) {
	nodes, whole := c.loop.Client.CoreV1().Nodes(), c.server.allowsUpdates(ctx, c.loop.Client)
	if whole {
		if node, err = c.tryUpdatingAddresses(ctx, node, addresses); err != nil {
			return nil, err
		}
	}
	if node, err = c.setAddresses(ctx, node, addresses); err != nil {
		return nil, err
	}
	// The server keeps its own status and managed fields.
	bare := &v1.Node{ObjectMeta: node.ObjectMeta, Spec: node.Spec}
	bare.ManagedFields = nil
	if whole {
		written, err = nodes.Update(ctx, finish(bare), metav1.UpdateOptions{})
	} else {
		written, err = patch.Locked(ctx, nodes, bare, finish(bare))
	}
	if err != nil {
		return nil, fmt.Errorf("lifting the taint: %w", err)
	}
	c.loop.Wrote(ctx, written)
	return written, nil
}

// tryUpdatingAddresses returns the Node unchanged if a patch must do the work: after a
// conflict with the kubelet, or under a role that allows only patches.
func (c *controller) tryUpdatingAddresses(ctx context.Context, node *v1.Node, addresses []v1.NodeAddress) (*v1.Node, error) {
	if c.statusRefused.Load() || slices.Equal(addresses, node.Status.Addresses) {
		return node, nil
	}
	addressed := *node
	addressed.Status.Addresses = addresses
	written, err := c.loop.Client.CoreV1().Nodes().UpdateStatus(ctx, &addressed, metav1.UpdateOptions{})
	switch {
	case err == nil:
		c.loop.Wrote(ctx, written)
		return written, nil
	case apierrors.IsForbidden(err):
		if !c.statusRefused.Swap(true) {
			klog.FromContext(ctx).Info("Updating nodes/status is forbidden, so addresses are patched, which is a little slower", "err", err)
		}
	case !apierrors.IsConflict(err):
		return nil, fmt.Errorf("setting addresses: %w", err)
	}
	return node, nil
}

func (c *controller) setLabels(ctx context.Context, node *v1.Node, labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	labelled := node.DeepCopy()
	for key, value := range labels {
		metav1.SetMetaDataLabel(&labelled.ObjectMeta, key, value)
	}
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), node, labelled)
	if err != nil {
		return fmt.Errorf("setting labels: %w", err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}

// setAddresses uses a JSON merge patch. A strategic one would merge the list by
// type, and so lose all but one address of each.
func (c *controller) setAddresses(ctx context.Context, node *v1.Node, addresses []v1.NodeAddress) (*v1.Node, error) {
	if slices.Equal(addresses, node.Status.Addresses) {
		return node, nil
	}
	body, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": node.UID},
		"status":   map[string]any{"addresses": addresses},
	})
	if err != nil {
		return nil, err
	}
	written, err := c.loop.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, fmt.Errorf("setting addresses: %w", err)
	}
	c.loop.Wrote(ctx, written)
	return written, nil
}
