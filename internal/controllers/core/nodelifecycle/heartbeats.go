package nodelifecycle

import (
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
)

// heartbeats knows when each node was last heard from, by this process's clock.
// A node's own timestamps only show that something changed, so its clock may be
// wrong, and may jump either way.
type heartbeats struct {
	mu    sync.Mutex
	nodes map[string]*pulse
}

type pulse struct {
	heard         time.Time
	status, lease time.Time
}

func newHeartbeats() *heartbeats { return &heartbeats{nodes: map[string]*pulse{}} }

// sawNode starts to follow the node if it is new.
func (h *heartbeats) sawNode(node *v1.Node, now time.Time) {
	h.mu.Lock()
	if h.nodes[node.Name] == nil {
		h.nodes[node.Name] = &pulse{heard: now}
	}
	h.mu.Unlock()
	h.sawStatus(node, now)
}

func (h *heartbeats) sawStatus(node *v1.Node, now time.Time) {
	ready := condition(node, v1.NodeReady)
	if ready == nil {
		return
	}
	h.update(node.Name, func(p *pulse) {
		if beat := ready.LastHeartbeatTime.Time; !beat.Equal(p.status) {
			p.status, p.heard = beat, now
		}
	})
}

func (h *heartbeats) sawLease(lease *coordinationv1.Lease, now time.Time) {
	h.update(lease.Name, func(p *pulse) {
		if beat := lease.Spec.RenewTime; beat != nil && !beat.Time.Equal(p.lease) {
			p.lease, p.heard = beat.Time, now
		}
	})
}

// excuse starts the node's grace period again.
func (h *heartbeats) excuse(name string, now time.Time) {
	h.update(name, func(p *pulse) { p.heard = now })
}

func (h *heartbeats) excuseAll(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.nodes {
		p.heard = now
	}
}

// silence is zero for a node that is not followed.
func (h *heartbeats) silence(name string, now time.Time) (length time.Duration) {
	h.update(name, func(p *pulse) { length = now.Sub(p.heard) })
	return length
}

func (h *heartbeats) forget(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.nodes, name)
}

func (h *heartbeats) update(name string, change func(*pulse)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.nodes[name]; p != nil {
		change(p)
	}
}
