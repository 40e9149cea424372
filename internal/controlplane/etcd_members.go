package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

const (
	retryInterval  = 100 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// EtcdMembers lists the members that have data.
func (c *ControlPlane) EtcdMembers() (members []int) {
	for member := 1; member <= MaxMembers; member++ {
		if wal.Exist(datadir.ToWALDir(c.etcd.dataDir(member))) {
			members = append(members, member)
		}
	}
	return members
}

// StartEtcd returns once a member has a quorum and a vote. One that has no data joins
// those that are running, or will be. Each step can be cut short and taken again.
func (c *ControlPlane) StartEtcd(ctx context.Context, member int, logDir string) (e *Etcd, err error) {
	switch existing := c.EtcdMembers(); {
	case len(existing) == 0 && c.hasServed():
		// The managers would take an empty etcd to mean that every Service and claim has gone.
		return nil, fmt.Errorf("%w: no member has any left in %s: restore it", ErrDamaged, c.options.Dir)
	case slices.Contains(existing, member) || member == 1 && len(existing) == 0:
		// A removal may have been cut short before the data went.
		if e, err = c.etcd.start(ctx, member, logDir); err != nil && member > 1 && c.wasRemoved(ctx, member) {
			e, err = c.join(ctx, member, logDir)
		}
	default:
		e, err = c.join(ctx, member, logDir)
	}
	if err != nil {
		return nil, err
	}
	return c.enrol(ctx, member, e)
}

// ResumeEtcd is StartEtcd for a member that has data, and is not to join if it has been removed.
func (c *ControlPlane) ResumeEtcd(ctx context.Context, member int, logDir string) (*Etcd, error) {
	e, err := c.etcd.start(ctx, member, logDir)
	if err != nil {
		return nil, err
	}
	return c.enrol(ctx, member, e)
}

func (c *ControlPlane) enrol(ctx context.Context, member int, e *Etcd) (*Etcd, error) {
	if err := retry(ctx, func(ctx context.Context) error { return c.settle(ctx, member, e) }); err != nil {
		return nil, errors.Join(fmt.Errorf("start etcd: %w (log: %s)", err, e.log.Name()), e.Close())
	}
	c.etcd.mu.Lock()
	defer c.etcd.mu.Unlock()
	c.etcd.voters[member] = e
	return e, nil
}

// settle gives a learner its vote, and a member from before there were peers its address.
func (c *ControlPlane) settle(ctx context.Context, member int, e *Etcd) error {
	server := e.server.Server
	self := server.Cluster().Member(server.MemberID())
	if self == nil {
		return errors.New("it is no member")
	}
	client := v3client.New(server)
	defer client.Close()
	if want := []string{c.PeerURL(member)}; !slices.Equal(self.PeerURLs, want) {
		if _, err := client.MemberUpdate(ctx, uint64(self.ID), want); err != nil {
			return err
		}
	}
	if !self.IsLearner {
		return nil
	}
	_, err := client.MemberPromote(ctx, uint64(self.ID))
	return err
}

// join adds a member as a learner, which the quorum does not depend on until it has caught up.
func (c *ControlPlane) join(ctx context.Context, member int, logDir string) (*Etcd, error) {
	// Waiting under the lock would keep out a member that the quorum needs.
	err := retry(ctx, func(ctx context.Context) error {
		return c.askPeer(ctx, member, func(*clientv3.Client, *etcdserverpb.Member, []*etcdserverpb.Member) error { return nil })
	})
	if err != nil {
		return nil, fmt.Errorf("join etcd: %w", err)
	}
	c.etcd.changing.Lock()
	defer c.etcd.changing.Unlock()
	var initial []string
	err = retry(ctx, func(ctx context.Context) error {
		return c.askPeer(ctx, member, func(peer *clientv3.Client, listed *etcdserverpb.Member, _ []*etcdserverpb.Member) error {
			// A member that has lost its data must not come back under its old ID.
			if listed != nil {
				if _, err := peer.MemberRemove(ctx, listed.ID); err != nil {
					return err
				}
			}
			if err := os.RemoveAll(c.etcd.dataDir(member)); err != nil {
				return err
			}
			added, err := peer.MemberAddAsLearner(ctx, []string{c.PeerURL(member)})
			if err != nil {
				return err
			}
			for other := 1; other <= MaxMembers; other++ {
				if c.find(added.Members, other) != nil {
					initial = append(initial, memberName(other)+"="+c.PeerURL(other))
				}
			}
			return nil
		})
	})
	if err != nil {
		return nil, fmt.Errorf("join etcd: %w", err)
	}
	var e *Etcd
	// A new member checks the list with any of the others, which may not have it yet.
	for range 10 {
		e, err = c.etcd.start(ctx, member, logDir, func(config *embed.Config) {
			config.ClusterState, config.InitialCluster = embed.ClusterStateFlagExisting, strings.Join(initial, ",")
		})
		if err == nil || !pause(ctx) {
			break
		}
	}
	return e, err
}

func (c *ControlPlane) wasRemoved(ctx context.Context, member int) (removed bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := retry(ctx, func(ctx context.Context) error {
		return c.askPeer(ctx, member, func(_ *clientv3.Client, listed *etcdserverpb.Member, _ []*etcdserverpb.Member) error {
			removed = listed == nil
			return nil
		})
	})
	return err == nil && removed
}

// RemoveEtcd takes a member out for good, which stops it, and deletes its data. It
// refuses if those that are left would have no quorum.
func (c *ControlPlane) RemoveEtcd(ctx context.Context, member int) error {
	c.etcd.changing.Lock()
	defer c.etcd.changing.Unlock()
	var refusal error
	err := retry(ctx, func(ctx context.Context) error {
		return c.askPeer(ctx, member, func(peer *clientv3.Client, listed *etcdserverpb.Member, all []*etcdserverpb.Member) error {
			if listed == nil {
				return nil
			}
			left := slices.DeleteFunc(all, func(m *etcdserverpb.Member) bool { return m == listed || m.IsLearner })
			if running := len(c.etcd.votersBut(member)); running <= len(left)/2 {
				refusal = fmt.Errorf("only %d of the other %d members are running: start the rest first", running, len(left))
				return nil
			}
			_, err := peer.MemberRemove(ctx, listed.ID)
			return err
		})
	})
	if err := errors.Join(err, refusal); err != nil {
		return fmt.Errorf("remove etcd's member %d: %w", member, err)
	}
	c.etcd.mu.Lock()
	running := c.etcd.voters[member]
	c.etcd.mu.Unlock()
	if running != nil {
		err = running.Close()
	}
	// The log goes first and at once, as it is what makes the rest count as data.
	dir := c.etcd.dataDir(member)
	if moveErr := os.Rename(datadir.ToWALDir(dir), dir+"/removed"); !errors.Is(moveErr, os.ErrNotExist) {
		err = errors.Join(err, moveErr)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// askPeer gives do another member's client, and the membership as a quorum has it.
// Listed is the member itself there, or nil.
func (c *ControlPlane) askPeer(ctx context.Context, member int, do func(peer *clientv3.Client, listed *etcdserverpb.Member, all []*etcdserverpb.Member) error) error {
	others := c.etcd.votersBut(member)
	if len(others) == 0 {
		return errors.New("no other member is running")
	}
	peer := v3client.New(others[0].server.Server)
	defer peer.Close()
	list, err := peer.MemberList(ctx)
	if err != nil {
		return err
	}
	return do(peer, c.find(list.Members, member), list.Members)
}

func (c *ControlPlane) find(members []*etcdserverpb.Member, member int) *etcdserverpb.Member {
	if i := slices.IndexFunc(members, func(m *etcdserverpb.Member) bool { return slices.Contains(m.PeerURLs, c.PeerURL(member)) }); i >= 0 {
		return members[i]
	}
	return nil
}

func (c *etcdCluster) votersBut(member int) (others []*Etcd) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range slices.Sorted(maps.Keys(c.voters)) {
		if other != member {
			others = append(others, c.voters[other])
		}
	}
	return others
}

// retry rides out elections, which fail whatever is asked during them.
func retry(ctx context.Context, try func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if !pause(ctx) {
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}

// pause reports false if the context ends first.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryInterval):
		return true
	}
}
