package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"golang.org/x/sync/errgroup"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// members is an etcd with no API server.
type members struct {
	*ControlPlane
	t       *testing.T
	ctx     context.Context
	running [MaxMembers + 1]*Etcd
}

func openMembers(t *testing.T, dir string) *members {
	c, err := Open(Options{Dir: dir})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	m := &members{ControlPlane: c, t: t, ctx: ctx}
	t.Cleanup(func() { cancel(); m.stop(1, 2, 3); check(t, c.Stop()) })
	return m
}

func (m *members) start(numbers ...int) {
	m.t.Helper()
	var starting errgroup.Group
	for _, n := range numbers {
		starting.Go(func() (err error) { m.running[n], err = m.StartEtcd(m.ctx, n, m.options.logDir()); return err })
	}
	check(m.t, starting.Wait())
}

func (m *members) stop(numbers ...int) {
	for _, n := range numbers {
		if m.running[n] != nil {
			check(m.t, m.running[n].Close())
		}
	}
}

// wantVoters reads through a member, which must also have the data that the first one began with.
func (m *members) wantVoters(through int, want ...int) {
	m.t.Helper()
	client := v3client.New(m.running[through].server.Server)
	defer client.Close()
	check(m.t, retry(m.ctx, func(ctx context.Context) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		var got []int
		for n := 1; n <= MaxMembers; n++ {
			if listed := m.find(list.Members, n); listed != nil && !listed.IsLearner {
				got = append(got, n)
			}
		}
		kept, err := client.Get(ctx, "kept")
		if err == nil && (!cmp.Equal(want, got) || len(list.Members) != len(want) || kept.Count != 1) {
			m.t.Fatalf("the members are %v, want %v; the data is %v", list.Members, want, kept.Kvs)
		}
		return err
	}))
}

func TestMembersComeAndGoAndSurviveKills(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	t.Log("A member from before there were peers is upgraded in place")
	old, err := prepared(Options{Dir: dir}, func(c *ControlPlane) error {
		lone, err := c.etcd.start(t.Context(), 1, dir)
		if err != nil {
			return err
		}
		client := v3client.New(lone.server.Server)
		defer client.Close()
		_, err = client.Put(t.Context(), "kept", "yes")
		return errors.Join(err, lone.Close())
	})
	check(t, err)
	check(t, old.Stop())
	m := openMembers(t, dir)
	m.start(1)
	m.wantVoters(1, 1)

	t.Log("A join was killed before the new member started")
	client := v3client.New(m.running[1].server.Server)
	_, err = client.MemberAddAsLearner(m.ctx, []string{m.PeerURL(2)})
	check(t, err)
	m.start(2, 3)
	m.wantVoters(3, 1, 2, 3)

	t.Log("The first member has lost its data")
	m.stop(1, 2, 3)
	check(t, os.RemoveAll(m.etcd.dataDir(1)))
	m.start(1, 2, 3)
	m.wantVoters(1, 1, 2, 3)

	t.Log("A removal that would cost the quorum is refused")
	m.stop(2)
	if err := m.RemoveEtcd(m.ctx, 3); !strings.Contains(fmt.Sprint(err), "only 1 of the other 2") {
		t.Errorf("got %v", err)
	}
	m.start(2)

	t.Log("A removal was killed before the data went, and the member is wanted again")
	check(t, retry(m.ctx, func(ctx context.Context) error {
		client := v3client.New(m.running[1].server.Server)
		defer client.Close()
		_, err := client.MemberRemove(ctx, uint64(m.running[3].server.Server.MemberID()))
		return err
	}))
	<-m.running[3].Done()
	m.stop(3)
	m.start(3)
	m.wantVoters(3, 1, 2, 3)

	for _, n := range []int{3, 2, 2} {
		check(t, m.RemoveEtcd(m.ctx, n))
	}
	m.stop(1)
	m.start(1)
	if m.wantVoters(1, 1); len(m.EtcdMembers()) != 1 {
		t.Errorf("%v have data", m.EtcdMembers())
	}
}

func TestEveryServerCanReadAKeyBeforeAnyWritesWithIt(t *testing.T) {
	m := openMembers(t, t.TempDir())
	dir := m.options.Dir
	var stages []string
	reload := func() error {
		keys, err := readKeys(dir)
		var stage []byte
		for _, key := range keys {
			stage = append(stage, key.Secret[0])
		}
		stages = append(stages, string(stage))
		return err
	}
	a, b := bytes.Repeat([]byte("a"), keyBytes), bytes.Repeat([]byte("b"), keyBytes)
	check(t, m.SetKey(a, func() error { return nil }))
	if err := m.SetKey(b, func() error { return errors.New("killed") }); err == nil {
		t.Error("a failed reload passed")
	}
	for _, key := range [][]byte{nil, a, b, b, a} {
		check(t, m.SetKey(key, reload))
	}
	if diff := cmp.Diff([]string{"ab", "ba", "ba", "ab"}, stages); diff != "" {
		t.Error(diff)
	}

	t.Log("Servers that were not restarted to write with a key are so the next time")
	stages = nil
	if err := m.SetKey(b, func() error {
		if check(t, reload()); len(stages) == 2 {
			return errors.New("failed")
		}
		return nil
	}); err == nil {
		t.Error("a failed reload passed")
	}
	check(t, errors.Join(m.SetKey(b, reload), m.SetKey(b, reload)))
	if diff := cmp.Diff([]string{"ab", "ba", "ba"}, stages); diff != "" {
		t.Error(diff)
	}

	check(t, os.WriteFile(filepath.Join(dir, rewrittenFile), []byte(keyName(a)), 0o600))
	check(t, os.Remove(filepath.Join(dir, keyringFile)))
	if err := m.SetKey(nil, reload); !strings.Contains(fmt.Sprint(err), "restore it") {
		t.Errorf("a lost keyring gave %v", err)
	}
	check(t, m.SetKey(a, reload))
}

func TestLostDataIsNotTakenForANewCluster(t *testing.T) {
	m := openMembers(t, t.TempDir())
	check(t, os.WriteFile(filepath.Join(m.options.Dir, rewrittenFile), nil, 0o600))
	var err error
	if m.running[1], err = m.StartEtcd(m.ctx, 1, m.options.logDir()); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
