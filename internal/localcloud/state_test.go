package localcloud_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
)

func everything(t *testing.T, c *cloudtest.Cloud) []any {
	ctx := t.Context()
	return []any{must(c.Admin.ListInstances(ctx))(t), must(c.Admin.ListBalancers(ctx))(t), must(c.Admin.ListRoutes(ctx))(t), must(c.Admin.ListDisks(ctx))(t)}
}

func TestEverythingSurvivesARestart(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	node := startBackend(t, c, "node")
	c.SetState(t, c.AddInstance(t, "gone", "a"), cloudapi.Terminated)
	must(c.Admin.CreateBalancer(ctx, webBalancer("deleted")))(t)
	succeeds(t, c.Admin.DeleteBalancer(ctx, "deleted", nil))
	web := must(c.Admin.CreateBalancer(ctx, webBalancer("web", node)))(t)
	must(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.0.1.0/24"), InstanceID: node.ID}))(t)
	disk := must(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "data", Zone: "a", Bytes: 1}))(t)
	succeeds(t, c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: node.ID}))
	before := everything(t, c)

	c.Restart(t)
	equal(t, "resources", before, everything(t, c))
	equal(t, "the disk by name", disk.ID, must(c.Admin.GetDisk(ctx, cloudapi.Ref{Name: "data"}))(t).ID)
	waitForAnswer(t, "tcp", web, "node")
	if address := c.AddInstance(t, "gone", "a").Addresses[0]; address == node.Addresses[0] || address == web.Address {
		t.Errorf("%s was given out twice", address)
	}
}

// A copy of the folder is what a kill would leave: nothing has been closed.
func TestWhatWasAcknowledgedSurvivesAKill(t *testing.T) {
	c := cloudtest.Start(t)
	var callers sync.WaitGroup
	for i := range 40 {
		callers.Go(func() {
			if _, err := c.Admin.CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: fmt.Sprint("node-", i), Zone: "a"}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	path := filepath.Join(c.Dir, "state.db")
	atKill := must(os.ReadFile(path))(t)
	succeeds(t, c.Close())
	succeeds(t, errors.Join(os.WriteFile(path, atKill, 0o600), os.WriteFile(c.ProviderEndpoint().Socket, nil, 0o600)))

	c.Restart(t)
	equal(t, "instances", 40, len(must(c.Admin.ListInstances(t.Context()))(t)))
}

func TestDamagedStateIsAnErrorAndIsLeftAsItIs(t *testing.T) {
	const page = 4096
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			data, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, change(data), 0o600))
		}
	}
	edit := func(change func(*bbolt.Tx) error) func(string) error {
		return func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			return errors.Join(db.Update(change), db.Close())
		}
	}
	for name, test := range map[string]struct {
		damage func(path string) error
		want   string
	}{
		"missing":          {os.Remove, "the file is missing"},
		"empty":            {rewrite(func([]byte) []byte { return nil }), "the file is empty"},
		"cut in a header":  {rewrite(func(d []byte) []byte { return d[:100] }), "damaged"},
		"cut after one":    {rewrite(func(d []byte) []byte { return d[:page] }), "damaged"},
		"cut in half":      {rewrite(func(d []byte) []byte { return d[:len(d)/2] }), "cut short"},
		"zeroed pages":     {rewrite(func(d []byte) []byte { clear(d[2*page:]); return d }), "damaged"},
		"something else":   {rewrite(func([]byte) []byte { return bytes.Repeat([]byte("{}\n"), page) }), "damaged"},
		"an altered value": {rewrite(func(d []byte) []byte { return bytes.ReplaceAll(d, []byte("running"), []byte("stopped")) }), "missing or altered"},
		"a lost record": {edit(func(tx *bbolt.Tx) error {
			cursor := tx.Bucket([]byte("records")).Cursor()
			cursor.Last()
			return cursor.Delete()
		}), "missing or altered"},
		"a newer format": {edit(func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2"))
		}), `has format "2"`},
	} {
		t.Run(name, func(t *testing.T) {
			c := cloudtest.Start(t)
			c.AddInstance(t, "node", "a")
			path := filepath.Join(c.Dir, "state.db")
			succeeds(t, c.Close())
			succeeds(t, test.damage(path))
			before, _ := os.ReadFile(path)

			fails(t, errOf(localcloud.Open(t.Context(), c.Dir)), "", test.want)
			fails(t, errOf(localcloud.Connect(t.Context(), c.Dir)), "", path)
			fails(t, errOf(localcloud.Create(t.Context(), c.Dir, localcloud.Options{})), "", "not empty")
			after, _ := os.ReadFile(path)
			equal(t, "untouched", true, bytes.Equal(before, after))
		})
	}
}

func TestStateThatIsCutWhileInUseFailsEveryCall(t *testing.T) {
	dir := t.TempDir()
	cloud := must(localcloud.Create(t.Context(), dir, localcloud.Options{}))(t)
	succeeds(t, os.Truncate(filepath.Join(dir, "state.db"), 0))
	fails(t, errOf(cloud.Client().ListInstances(t.Context())), cloudapi.Internal, "damaged")
	fails(t, errOf(cloud.EnsureInstances(cloudapi.InstanceSpec{Name: "node", Zone: "a"})), cloudapi.Internal, "damaged")
	fails(t, cloud.Close(), "", "damaged")
}

func TestOpenCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	fails(t, errOf(localcloud.Open(t.Context(), filepath.Join(dir, "cloud"))), "", "no such file")
	fails(t, errOf(localcloud.Open(t.Context(), dir)), "", "the file is missing")
	equal(t, "files", 0, len(must(os.ReadDir(dir))(t)))
}

func TestACreationThatWasKilledIsDoneAgain(t *testing.T) {
	root := t.TempDir()
	succeeds(t, os.Mkdir(filepath.Join(root, "cloud.creating"), 0o700))
	succeeds(t, os.WriteFile(filepath.Join(root, "cloud.creating", "state.db"), []byte("half"), 0o600))
	succeeds(t, must(localcloud.Create(t.Context(), filepath.Join(root, "cloud"), localcloud.Options{}))(t).Close())
	equal(t, "folders", 1, len(must(os.ReadDir(root))(t)))
}

func TestTwoDaemonsShareNeitherAFolderNorAddresses(t *testing.T) {
	c := cloudtest.Start(t)
	fails(t, errOf(localcloud.Open(t.Context(), c.Dir)), "", "already running")
	c.AddInstance(t, "still-served", "a")

	succeeds(t, c.Close())
	twin := filepath.Join(t.TempDir(), "twin")
	succeeds(t, os.CopyFS(twin, os.DirFS(c.Dir)))
	c.Restart(t)
	fails(t, errOf(localcloud.Open(t.Context(), twin)), "", "another local cloud is using")
}
