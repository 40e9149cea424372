package cloudapi

import (
	"context"
	"net/netip"
)

// GetCloud says which cloud answers.
func (c *Client) GetCloud(ctx context.Context) (Cloud, error) {
	return call[Cloud](ctx, c, OpGetCloud, struct{}{})
}

// CreateInstance creates a running instance.
func (c *Client) CreateInstance(ctx context.Context, spec InstanceSpec) (Instance, error) {
	return call[Instance](ctx, c, OpCreateInstance, spec)
}

// GetInstance finds a terminated instance by ID only: its name is free again.
func (c *Client) GetInstance(ctx context.Context, ref Ref) (Instance, error) {
	return call[Instance](ctx, c, OpGetInstance, ref)
}

// ListInstances returns every instance, terminated ones too.
func (c *Client) ListInstances(ctx context.Context) ([]Instance, error) {
	return list[Instance](ctx, c, OpListInstances)
}

// SetInstanceState starts, stops or terminates an instance. Termination is
// final: it releases the instance's disks and turns its routes into blackholes.
func (c *Client) SetInstanceState(ctx context.Context, id string, state InstanceState) error {
	return c.do(ctx, OpSetInstanceState, StateRequest{ID: id, State: state})
}

// CreateBalancer returns once every port is open. If one is refused, nothing is
// created.
func (c *Client) CreateBalancer(ctx context.Context, spec BalancerSpec) (Balancer, error) {
	return call[Balancer](ctx, c, OpCreateBalancer, spec)
}

// GetBalancer returns the named balancer.
func (c *Client) GetBalancer(ctx context.Context, name string) (Balancer, error) {
	return call[Balancer](ctx, c, OpGetBalancer, Ref{Name: name})
}

// GetBalancerHealth checks each of a balancer's backends.
func (c *Client) GetBalancerHealth(ctx context.Context, name string) ([]BackendHealth, error) {
	return call[[]BackendHealth](ctx, c, OpGetBalancerHealth, Ref{Name: name})
}

// ListBalancers returns every balancer.
func (c *Client) ListBalancers(ctx context.Context) ([]Balancer, error) {
	return list[Balancer](ctx, c, OpListBalancers)
}

// ConfigureBalancer applies all of config or none of it.
func (c *Client) ConfigureBalancer(ctx context.Context, name string, config BalancerConfig) error {
	return c.do(ctx, OpConfigureBalancer, ConfigureRequest{Name: name, Config: config})
}

// SetBackends replaces a balancer's backends. TCP connections to one that is
// removed run to their end.
func (c *Client) SetBackends(ctx context.Context, name string, instanceIDs []string) error {
	return c.do(ctx, OpSetBackends, BackendsRequest{Name: name, Backends: instanceIDs})
}

// DeleteBalancer deletes a balancer if it has the given tags.
func (c *Client) DeleteBalancer(ctx context.Context, name string, ifTags Tags) error {
	return c.do(ctx, OpDeleteBalancer, Ref{Name: name, IfTags: ifTags})
}

// CreateRoute adds a route to an instance that is not terminated.
func (c *Client) CreateRoute(ctx context.Context, spec RouteSpec) (Route, error) {
	return call[Route](ctx, c, OpCreateRoute, spec)
}

// GetRoute returns the route with exactly this destination.
func (c *Client) GetRoute(ctx context.Context, destination netip.Prefix) (Route, error) {
	return call[Route](ctx, c, OpGetRoute, RouteRef{Destination: destination})
}

// ListRoutes returns the whole route table.
func (c *Client) ListRoutes(ctx context.Context) ([]Route, error) {
	return list[Route](ctx, c, OpListRoutes)
}

// DeleteRoute deletes a route if it meets the conditions in ref.
func (c *Client) DeleteRoute(ctx context.Context, ref RouteRef) error {
	return c.do(ctx, OpDeleteRoute, ref)
}

// CreateDisk creates an empty disk.
func (c *Client) CreateDisk(ctx context.Context, spec DiskSpec) (Disk, error) {
	return call[Disk](ctx, c, OpCreateDisk, spec)
}

// GetDisk returns one disk.
func (c *Client) GetDisk(ctx context.Context, ref Ref) (Disk, error) {
	return call[Disk](ctx, c, OpGetDisk, ref)
}

// ListDisks returns every disk.
func (c *Client) ListDisks(ctx context.Context) ([]Disk, error) {
	return list[Disk](ctx, c, OpListDisks)
}

// AttachDisk attaches a free disk to an instance in its zone. It can be repeated.
func (c *Client) AttachDisk(ctx context.Context, attachment Attachment) error {
	return c.do(ctx, OpAttachDisk, attachment)
}

// DetachDisk does nothing unless the disk is attached to this instance. It fails
// with Conflict while a running instance has the disk mounted or open.
func (c *Client) DetachDisk(ctx context.Context, diskID, instanceID string) error {
	return c.do(ctx, OpDetachDisk, Attachment{DiskID: diskID, InstanceID: instanceID})
}

// GrowDisk makes a disk at least so big, whether it is attached or not.
func (c *Client) GrowDisk(ctx context.Context, id string, bytes int64) (Disk, error) {
	return call[Disk](ctx, c, OpGrowDisk, GrowRequest{ID: id, Bytes: bytes})
}

// TagDisk adds tags to a disk, if it has the given ones.
func (c *Client) TagDisk(ctx context.Context, id string, ifTags, tags Tags) error {
	return c.do(ctx, OpTagDisk, TagRequest{Ref: Ref{ID: id, IfTags: ifTags}, Tags: tags})
}

// DeleteDisk deletes a disk and its data, if it is free and has the given tags.
func (c *Client) DeleteDisk(ctx context.Context, id string, ifTags Tags) error {
	return c.do(ctx, OpDeleteDisk, Ref{ID: id, IfTags: ifTags})
}

// AddFault adds a fault to those in force. Faults do not survive a restart.
func (c *Client) AddFault(ctx context.Context, fault Fault) error {
	return c.do(ctx, OpAddFault, fault)
}

// ClearFaults ends every fault, and lets hung calls go on.
func (c *Client) ClearFaults(ctx context.Context) error {
	return c.do(ctx, OpClearFaults, struct{}{})
}

// Calls returns the counts of the providers' calls.
func (c *Client) Calls(ctx context.Context) (Calls, error) {
	return call[Calls](ctx, c, OpGetCalls, struct{}{})
}
