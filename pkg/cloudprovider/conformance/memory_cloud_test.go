package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
)

const password = "open-sesame"

var (
	errRefused  = errors.New("the cloud has failed")
	errPassword = errors.New("wrong password")
)

// record is any resource, under a key such as "disk/NAME".
type record struct {
	Cluster, ClusterUID, Owner, OwnerUID string
	Value, Holder                        string
	Bytes                                int64
	Retained                             bool
}

type table map[string]record

// of returns the records of one kind, by name.
func (all table) of(kind string) table {
	found := table{}
	for key, r := range all {
		if name, ok := strings.CutPrefix(key, kind+"/"); ok {
			found[name] = r
		}
	}
	return found
}

// memoryCloud is a table behind requests that take a moment.
type memoryCloud struct {
	// life ends with the test.
	life context.Context

	mu      sync.Mutex
	records table
	// seen, unless nil, has the only keys that reads show.
	seen   table
	serial int
	decide func(write bool) Fault
}

func (c *memoryCloud) edit(change func(table)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(c.records)
}

func (c *memoryCloud) request(ctx context.Context, write bool, serve func(table) error) (err error) {
	if time.Sleep(time.Millisecond); ctx.Err() != nil {
		return ctx.Err()
	}
	fault := NoFault
	if c.decide != nil {
		fault = c.decide(write)
	}
	switch fault {
	case Refuse:
		return errRefused
	case RejectCredentials:
		return errPassword
	case Hang:
		<-ctx.Done()
		return ctx.Err()
	}
	if c.edit(func(all table) { err = serve(all) }); fault == LoseReply {
		return errRefused
	}
	return err
}

func (c *memoryCloud) read(ctx context.Context) (visible table, err error) {
	err = c.request(ctx, false, func(all table) error {
		visible = maps.Clone(all)
		maps.DeleteFunc(visible, func(key string, _ record) bool {
			_, seen := c.seen[key]
			return c.seen != nil && !seen
		})
		return nil
	})
	return visible, err
}

// harness has every hook. Its providers have the one fault named, and may offer the older Instances.
func harness(life context.Context, fault string, older bool) Cloud {
	c := &memoryCloud{life: life, records: table{"disk/boot": {Cluster: "ours"}}}
	cluster := func(id string) Cloud {
		return Cloud{
			NewProvider: func() (upstream.Interface, error) {
				return &memoryProvider{cloud: c, cluster: id, fault: fault, older: older}, nil
			},
			AddMachine: func(name string) *v1.Node {
				c.edit(func(all table) { all["machine/"+name] = record{Cluster: id, Value: "running"} })
				return &v1.Node{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelTopologyZone: "north-1", v1.LabelTopologyRegion: "north"}},
					Spec:       v1.NodeSpec{ProviderID: "memory://" + name},
					Status:     v1.NodeStatus{Addresses: addressesFor(name)},
				}
			},
		}
	}
	cloud := cluster("ours")
	cloud.Neighbour = func() Cloud { return cluster("theirs") }
	cloud.Secret = password
	cloud.StopMachine = func(node *v1.Node) {
		c.edit(func(all table) { all["machine/"+node.Name] = record{Cluster: "ours", Value: "stopped"} })
	}
	cloud.DeleteMachine = func(node *v1.Node) {
		c.edit(func(all table) {
			delete(all, "machine/"+node.Name)
			for name, disk := range all.of("disk") {
				if disk.Holder == node.Name {
					disk.Holder = ""
					all["disk/"+name] = disk
				}
			}
		})
	}
	cloud.AddDisk = func() string {
		c.edit(func(all table) { all["disk/etcd"] = record{Cluster: "ours"} })
		return "etcd"
	}
	cloud.Contents = func() (lines []string) {
		c.edit(func(all table) {
			for key, r := range all {
				lines = append(lines, fmt.Sprint(key, r))
			}
		})
		return lines
	}
	cloud.Intercept = func(decide func(bool) Fault) { c.decide = decide }
	cloud.Lag = func(on bool) {
		c.edit(func(all table) {
			if c.seen = nil; on {
				c.seen = maps.Clone(all)
			}
		})
	}
	cloud.Drift = func() {
		c.edit(func(all table) {
			all["setting/forwarding"] = record{Value: "off"}
			for name := range all.of("listeners") {
				all["listeners/"+name] = record{Value: "spoiled"}
			}
		})
	}
	return cloud
}

func addressesFor(name string) []v1.NodeAddress {
	return []v1.NodeAddress{{Type: v1.NodeInternalDNS, Address: name + ".internal"}}
}
