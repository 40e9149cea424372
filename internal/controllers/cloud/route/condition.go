package route

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
)

const (
	reasonRouted   = "RouteCreated"
	reasonUnrouted = "NoRouteCreated"
)

func (c *controller) syncCondition(ctx context.Context, name string) error {
	node, _ := c.nodes.Get(name) // The only error is "not found".
	wanted, decided := c.wantedCondition(node)
	if !decided {
		return nil
	}
	// A network plugin may have its own words for an available network.
	current := cloud.Condition(node, v1.NodeNetworkUnavailable)
	if current.Status == wanted.Status && (wanted.Status == v1.ConditionFalse || current.Message == wanted.Message) {
		c.disturbed.Delete(node.UID)
		return nil
	}
	wanted.LastHeartbeatTime, wanted.LastTransitionTime = metav1.Now(), metav1.Now()
	if current.Status == wanted.Status {
		wanted.LastTransitionTime = current.LastTransitionTime
	}
	body, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": node.UID},
		"status":   map[string]any{"conditions": []v1.NodeCondition{wanted}},
	})
	if err != nil {
		return err
	}
	written, err := c.loop.Client.CoreV1().Nodes().Patch(ctx, name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("setting the %s condition: %w", v1.NodeNetworkUnavailable, err)
	}
	c.loop.Wrote(ctx, written)
	if _, was := c.disturbed.LoadAndDelete(node.UID); was {
		cloud.Repaired(ctx, c.loop, node, "node_condition", "Restored the "+string(v1.NodeNetworkUnavailable)+" condition")
	}
	return nil
}

// wantedCondition decides once any range has failed, or all are routed.
func (c *controller) wantedCondition(node *v1.Node) (wanted v1.NodeCondition, decided bool) {
	ranges := c.routedRanges(node)
	var failures []string
	routed := 0
	for _, r := range ranges {
		switch last := c.ledger.get(r).result; {
		case last.node == node.UID && last.failure == "":
			routed++
		case last.node == node.UID:
			failures = append(failures, last.failure)
		case c.stillClaims(last.node, r):
			failures = append(failures, fmt.Sprintf("Node %s has the pod range %s too: delete one of the two", last.name, r))
		}
	}
	wanted.Type = v1.NodeNetworkUnavailable
	if len(failures) > 0 {
		wanted.Status, wanted.Reason, wanted.Message = v1.ConditionTrue, reasonUnrouted, strings.Join(failures, "; ")
		return wanted, true
	}
	wanted.Status, wanted.Reason, wanted.Message = v1.ConditionFalse, reasonRouted, "The cloud routes all of the Node's pod ranges"
	return wanted, routed > 0 && routed == len(ranges)
}

func (c *controller) stillClaims(uid types.UID, r netip.Prefix) bool {
	return slices.ContainsFunc(c.claimants(r), func(node *v1.Node) bool { return node.UID == uid })
}
