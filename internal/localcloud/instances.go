package localcloud

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// EnsureInstances returns, for each spec, the running or stopped instance with
// its name, as it is. If there is none it creates one, so a terminated instance
// is replaced.
func (c *Cloud) EnsureInstances(specs ...cloudapi.InstanceSpec) ([]cloudapi.Instance, error) {
	return transact(c, func() ([]cloudapi.Instance, error) {
		var instances []cloudapi.Instance
		for _, spec := range specs {
			instance, err := c.getInstance(cloudapi.Ref{Name: spec.Name})
			if err != nil {
				if instance, err = c.createInstance(spec); err != nil {
					return nil, err
				}
			}
			instance.Tags, instance.Addresses = maps.Clone(instance.Tags), slices.Clone(instance.Addresses)
			instances = append(instances, instance)
		}
		return instances, nil
	})
}

// WhileRunning calls run each time the instance starts, and at once if it is
// running. The context that run gets ends when the instance stops. WhileRunning
// waits for run, and returns nil once the instance is terminated, the cloud is
// closed or ctx has ended. If run fails on a running instance, that error ends it.
func (c *Cloud) WhileRunning(ctx context.Context, instanceID string, run func(context.Context) error) error {
	for ctx.Err() == nil {
		state, changed, err := c.watchState(instanceID)
		if err != nil || state == cloudapi.Terminated {
			return err
		}
		if err := untilChange(ctx, changed, state == cloudapi.Running, run); err != nil {
			return err
		}
	}
	return nil
}

func untilChange(ctx context.Context, changed <-chan struct{}, running bool, run func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	if running {
		if err := run(ctx); ctx.Err() == nil && err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// watchState returns an instance's state, and a channel that is closed when that
// changes. To a watcher, a closed cloud's instances are terminated.
func (c *Cloud) watchState(id string) (cloudapi.InstanceState, <-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	instance, err := c.instances.get(id)
	if err != nil || c.closed || instance.State == cloudapi.Terminated {
		return cloudapi.Terminated, nil, err
	}
	if c.stateChanged[id] == nil {
		c.stateChanged[id] = make(chan struct{})
	}
	return instance.State, c.stateChanged[id], nil
}

func (c *Cloud) announce(id string) {
	if changed, ok := c.stateChanged[id]; ok {
		close(changed)
		delete(c.stateChanged, id)
	}
}

// locate tells balancers where a running instance is.
func (c *Cloud) locate(id string) (netip.Addr, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	instance, err := c.instances.get(id)
	if err != nil {
		return netip.Addr{}, err
	}
	if instance.State != cloudapi.Running {
		return netip.Addr{}, errInstanceState(instance)
	}
	return instance.Addresses[0], nil
}

func errInstanceState(instance cloudapi.Instance) error {
	return cloudapi.Errorf(cloudapi.Conflict, "instance %s (%s) is %s", instance.Name, instance.ID, instance.State)
}

func (c *Cloud) createInstance(spec cloudapi.InstanceSpec) (cloudapi.Instance, error) {
	spec.Type, spec.Tags = cmp.Or(spec.Type, "standard"), maps.Clone(spec.Tags)
	if err := cmp.Or(checkName("instance name", spec.Name), checkLabel("instance type", spec.Type), checkLabel("zone", spec.Zone)); err != nil {
		return cloudapi.Instance{}, err
	}
	if id, taken := c.liveByName[spec.Name]; taken {
		return cloudapi.Instance{}, cloudapi.Errorf(cloudapi.AlreadyExists, "instance %s already has the name %s", id, spec.Name)
	}
	address, err := c.addresses.allocate()
	if err != nil {
		return cloudapi.Instance{}, err
	}
	instance := cloudapi.Instance{
		ID:           newID("i"),
		InstanceSpec: spec,
		Region:       c.Region,
		State:        cloudapi.Running,
		Addresses:    []netip.Addr{address},
		Created:      time.Now().UTC(),
	}
	if err := c.devices.addGuest(instance.ID); err != nil {
		c.addresses.release(address)
		return cloudapi.Instance{}, err
	}
	c.instances.put(instance.ID, instance)
	c.liveByName[spec.Name] = instance.ID
	return instance, nil
}

func (c *Cloud) getInstance(ref cloudapi.Ref) (cloudapi.Instance, error) {
	return lookUp(c.instances, c.liveByName, ref)
}

// lookUp finds a resource by ID, or by name through an index.
func lookUp[T any](rows *table[T], idByName map[string]string, ref cloudapi.Ref) (T, error) {
	id := cmp.Or(ref.ID, idByName[ref.Name])
	if id == "" {
		var none T
		return none, notFound(rows.kind, ref.Name)
	}
	return rows.get(id)
}

// liveInstance returns an instance that is not terminated.
func (c *Cloud) liveInstance(id string) (cloudapi.Instance, error) {
	instance, err := c.instances.get(id)
	if err == nil && instance.State == cloudapi.Terminated {
		err = errInstanceState(instance)
	}
	return instance, err
}

func (c *Cloud) setInstanceState(request cloudapi.StateRequest) error {
	if !slices.Contains([]cloudapi.InstanceState{cloudapi.Running, cloudapi.Stopped, cloudapi.Terminated}, request.State) {
		return cloudapi.Errorf(cloudapi.Invalid, "state %q is not running, stopped or terminated", request.State)
	}
	instance, err := c.instances.get(request.ID)
	switch {
	case err != nil || instance.State == request.State:
		return err
	case instance.State == cloudapi.Terminated:
		return cloudapi.Errorf(cloudapi.Conflict, "instance %s is terminated, which is final", instance.Name)
	}
	if err := c.eachDiskOf(instance.ID, c.devices.reset); err != nil {
		return err
	}
	if request.State == cloudapi.Terminated {
		if err := c.dismantle(instance.ID); err != nil {
			return err
		}
		c.addresses.release(instance.Addresses...)
		instance.Addresses = nil
		delete(c.liveByName, instance.Name)
	}
	instance.State = request.State
	c.instances.put(instance.ID, instance)
	c.announce(instance.ID)
	return nil
}

// dismantle takes an instance's routes and disks from it.
func (c *Cloud) dismantle(id string) error {
	if err := c.blackholeRoutes(id); err != nil {
		return err
	}
	if err := c.eachDiskOf(id, func(disk cloudapi.Disk) error { return c.release(disk, true) }); err != nil {
		return err
	}
	return c.devices.removeGuest(id)
}
