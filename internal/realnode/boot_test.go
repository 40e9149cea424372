//go:build realnodes

package realnode

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/sandbox"
)

// staticPod writes its memory limit, as cgroup v1 or v2 has it, to the node's disk.
const staticPod = `apiVersion: v1
kind: Pod
metadata: {name: limited}
spec:
  hostNetwork: true
  containers:
    - name: limited
      image: ` + BusyboxImage + `
      args: [sh, -c, "cd /sys/fs/cgroup; busybox cat memory.max memory/memory.limit_in_bytes > /out/limit; exec busybox sleep 3600"]
      resources: {limits: {memory: 64Mi, cpu: "1"}}
      volumeMounts: [{name: out, mountPath: /out}]
  volumes:
    - {name: out, hostPath: {path: /var/lib/out, type: DirectoryOrCreate}}
`

// noAPIServer names a port of the node's own loopback, where nothing listens.
const noAPIServer = `{"apiVersion": "v1", "kind": "Config", "current-context": "none",
"clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1"}}],
"contexts": [{"name": "none", "context": {"cluster": "none", "user": "none"}}],
"users": [{"name": "none", "user": {"token": "none"}}]}`

func TestMain(m *testing.M) {
	router := sandbox.RoleOf(func(ctx context.Context, m machine) error {
		if err := m.Network.SetUpRouter(); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return Run(ctx, m.Config, m.Cgroup) })
		group.Go(func() error {
			return errors.Join(m.Step(ctx, shape.Step{Name: shape.Containerd}), m.Step(ctx, shape.Step{Name: shape.Kubelet}))
		})
		return group.Wait()
	})
	if code, played := sandbox.Main(map[string]sandbox.Role{"router": router, Role: Boot()}); played {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// linkedFolder returns a link to a folder in a place that a node covers.
func linkedFolder(t *testing.T) string {
	//nolint:usetesting // t.TempDir may lie where nodes cover nothing.
	covered, link := must(os.MkdirTemp("/dev/shm", "tropopause-test-"))(t), filepath.Join(t.TempDir(), "link")
	t.Cleanup(func() { _ = os.RemoveAll(covered) })
	if err := os.Symlink(covered, link); err != nil {
		t.Fatal(err)
	}
	return link
}

func loneNode(t *testing.T) Config {
	dir := t.TempDir()
	programs := must(FindPrograms(t.Context(), "", "", t.Output()))(t)
	ca := must(pki.OpenAuthority(dir, "ca"))(t)
	serving := must(ca.Server("lone"))(t)
	return Config{
		Name: "lone", Address: netip.MustParseAddr("10.0.0.2"), PodCIDR: "10.244.0.0/16",
		Network: sandbox.Network{Bridge: "bridge", Gateway: netip.MustParsePrefix("10.0.0.1/16")},
		Disk:    t.TempDir(), LogDir: linkedFolder(t), Door: filepath.Join(linkedFolder(t), "door"),
		Programs: programs, Images: must(programs.WriteImages(linkedFolder(t)))(t),
		Files: map[string][]byte{
			KubeletClientCAs: ca.Cert, KubeletCert: serving.Cert, KubeletKey: serving.Key,
			KubeletKubeconfig: []byte(noAPIServer), KubeProxyKubeconfig: []byte(noAPIServer),
			"manifests/limited.yaml": []byte(staticPod),
		},
		// There is no cloud either, so any files serve.
		Cloud: Cloud{Socket: ca.CertFile, TokenFile: ca.CertFile, GuestDir: t.TempDir()},
	}
}

// With no control plane, this is light enough for an emulated machine that has
// the other version of cgroups.
func TestStaticPodRunsWithinItsLimit(t *testing.T) {
	config := loneNode(t)
	claim := must(sandbox.OpenClaim(filepath.Join(t.TempDir(), "lock")))(t)
	defer claim.Close()
	cgroup := must(claim.CreateCgroup())(t)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		defer stop()
		ended <- sandbox.Run(ctx, sandbox.Box{
			Role: "router", Config: machine{config, cgroup}, Cgroup: cgroup, Stdout: os.Stdout, Stderr: os.Stderr, Grace: time.Minute,
		})
	}()
	var limit []byte
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) {
		limit, _ = os.ReadFile(filepath.Join(config.Disk, "var/lib/out/limit"))
		return len(limit) > 0, nil
	})
	stop()
	if err := errors.Join(<-ended, err); err != nil {
		log, _ := os.ReadFile(config.logFile("kubelet"))
		t.Fatalf("%v\n%s", err, log[max(0, len(log)-8<<10):])
	}
	if got, want := strings.TrimSpace(string(limit)), fmt.Sprint(64<<20); got != want {
		t.Errorf("the container's memory limit is %s, want %s", got, want)
	}
	for _, g := range cgroup {
		if _, err := os.Stat(g.Dir); err == nil {
			t.Errorf("%s is left", g.Dir)
		}
	}
}
