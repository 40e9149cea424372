package azuretest

import (
	"encoding/json"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

// AddGroup makes another resource group.
func (c *Cloud) AddGroup(name string) arm.ID {
	c.t.Helper()
	return c.Seed(arm.Group(c.Subscription, name), armsim.Object{"location": Location})
}

// Seed is armsim's Put: the body is JSON text or a model, and needs no location. It returns the id.
func (c *Cloud) Seed(id arm.ID, body any) arm.ID {
	c.t.Helper()
	c.check(c.Put(string(id), body))
	return id
}

// Change is armsim's Edit.
func (c *Cloud) Change(id arm.ID, change func(armsim.Object)) {
	c.t.Helper()
	c.check(c.Edit(string(id), change))
}

// Drop is armsim's Remove.
func (c *Cloud) Drop(id arm.ID) {
	c.t.Helper()
	c.check(c.Remove(string(id)))
}

// Read is armsim's Get. It returns nil for what does not exist.
func (c *Cloud) Read(id arm.ID) armsim.Object { return c.Get(string(id)) }

// Names returns the names in a collection, such as a group's public IPs or a table's routes.
func (c *Cloud) Names(collection arm.ID) (names []string) {
	for _, item := range c.List(string(collection)) {
		names = append(names, armsim.Text(item, "name"))
	}
	return names
}

// Model is Read into one of the SDK's models.
func Model[T any](c *Cloud, id arm.ID) (model *T) {
	c.t.Helper()
	text, err := json.Marshal(c.Read(id))
	c.check(err)
	c.check(json.Unmarshal(text, &model))
	return model
}

// PoolMembers returns the NICs, with their VMs or instances, or the addresses that a pool has.
func (c *Cloud) PoolMembers(pool arm.ID) []armsim.Member { return c.Members(string(pool)) }

// PoolAddresses returns the private IPs of a pool's members, whichever its type.
func (c *Cloud) PoolAddresses(pool arm.ID) (addresses []string) {
	for _, member := range c.PoolMembers(pool) {
		addresses = append(addresses, member.Address)
	}
	return addresses
}

// WantNoWrites fails the test if the log of calls has a write.
func (c *Cloud) WantNoWrites() {
	c.t.Helper()
	if writes := c.Calls().Writes(); len(writes) > 0 {
		c.t.Errorf("there should be no writes, and there are %d:%s", len(writes), writes)
	}
}

// WantUnchanged fails the test if the resources differ from an earlier Snapshot.
func (c *Cloud) WantUnchanged(before armsim.Snapshot) {
	c.t.Helper()
	if changes := before.Diff(c.Snapshot()); len(changes) > 0 {
		c.t.Errorf("the cloud has changed:\n\t%s", strings.ReplaceAll(strings.Join(changes, "\n\t"), c.Group.Key()+"/providers/", ""))
	}
}
