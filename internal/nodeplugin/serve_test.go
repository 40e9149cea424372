package nodeplugin

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	pluginregistration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// register does what a kubelet does with a socket in its registry, and reports refusal unless that is empty.
func register(t *testing.T, c config, refusal string) *csi.NodeGetInfoResponse {
	t.Helper()
	registry := pluginregistration.NewRegistrationClient(dial(t, filepath.Join(c.kubeletDir, "plugins_registry", c.driverName+"-reg.sock")))
	info, err := registry.GetInfo(t.Context(), &pluginregistration.InfoRequest{})
	must(t, err)
	if info.Type != "CSIPlugin" || info.Name != c.driverName || strings.Join(info.SupportedVersions, ",") != "1.0.0" ||
		info.Endpoint != filepath.Join(c.kubeletDir, "plugins", c.driverName, "csi.sock") {
		t.Fatalf("the plugin describes itself as %v", info)
	}
	node, err := csi.NewNodeClient(dial(t, info.Endpoint)).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	must(t, err)
	_, err = registry.NotifyRegistrationStatus(t.Context(), &pluginregistration.RegistrationStatus{PluginRegistered: refusal == "", Error: refusal})
	must(t, err)
	return node
}

func (p *plugin) awaitHealth(t *testing.T, path string, code int, text string) {
	t.Helper()
	eventually(t, path+" says "+text, func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.healthURL+path, nil)
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		return response.StatusCode == code && strings.Contains(string(body), text)
	})
}

func TestReadinessFollowsTheKubelet(t *testing.T) {
	c := testConfig(t)
	p := startPlugin(t, c)
	p.awaitHealth(t, "/livez", http.StatusOK, "ok")
	p.awaitHealth(t, "/readyz", http.StatusServiceUnavailable, "has not registered")
	register(t, c, "")
	p.awaitHealth(t, "/readyz", http.StatusOK, "ok")
	// A kubelet that restarts calls the same socket again.
	register(t, c, "no CSINode")
	p.awaitHealth(t, "/readyz", http.StatusServiceUnavailable, "no CSINode")
	register(t, c, "")
	p.awaitHealth(t, "/readyz", http.StatusOK, "ok")
}

// A kubelet calls only a socket that is new to it.
func TestAPluginThatIsNotRegisteredMakesANewSocket(t *testing.T) {
	for answer, readiness := range map[string]string{"": "has not registered", "stale CSINode": "stale CSINode"} {
		c := testConfig(t)
		c.offerPause, c.maxOfferPause = time.Millisecond, time.Millisecond
		p := startPlugin(t, c)
		if answer != "" {
			eventually(t, "the refusal arrives", func() bool {
				_, err := pluginregistration.NewRegistrationClient(dial(t, c.registrySocket())).NotifyRegistrationStatus(t.Context(), &pluginregistration.RegistrationStatus{Error: answer})
				return err == nil
			})
		}
		// The link keeps the inode's number from being used again.
		known := filepath.Join(c.kubeletDir, "known")
		eventually(t, "there is a socket", func() bool { return os.Link(c.registrySocket(), known) == nil })
		old, err := os.Stat(known)
		must(t, err)
		eventually(t, "the socket is new", func() bool {
			current, err := os.Stat(c.registrySocket())
			return err == nil && !os.SameFile(current, old)
		})
		p.awaitHealth(t, "/readyz", http.StatusServiceUnavailable, readiness)
	}
}

func TestWhatIsRemovedIsMadeAgain(t *testing.T) {
	c := testConfig(t)
	p := startPlugin(t, c)
	for _, path := range []string{c.registrySocket(), c.csiSocket(), filepath.Dir(c.registrySocket()), c.pluginDir()} {
		register(t, c, "")
		must(t, os.Rename(path, path+".gone"))
		p.awaitHealth(t, "/readyz", http.StatusServiceUnavailable, "has not registered")
	}
	register(t, c, "")
	p.awaitHealth(t, "/readyz", http.StatusOK, "ok")
}

func TestLivenessFailsWhileASocketCannotBeMade(t *testing.T) {
	c := testConfig(t)
	registry, folder := filepath.Dir(c.registrySocket()), t.TempDir()
	must(t, os.Symlink(folder, registry))
	p := startPlugin(t, c)
	register(t, c, "")
	must(t, os.Rename(folder, folder+".gone"))
	p.awaitHealth(t, "/livez", http.StatusServiceUnavailable, "plugins_registry")
	must(t, os.Remove(registry))
	p.awaitHealth(t, "/livez", http.StatusOK, "ok")
}

func TestStartAndStop(t *testing.T) {
	c := testConfig(t)
	for _, left := range []string{c.csiSocket(), c.registrySocket()} {
		must(t, os.MkdirAll(filepath.Dir(left), 0o750))
		must(t, os.WriteFile(left, nil, 0o666))
	}
	p := startPlugin(t, c)
	if err := serve(t.Context(), c, nil); err == nil || !strings.Contains(err.Error(), "another plugin serves") {
		t.Errorf("a second plugin: %v", err)
	}
	register(t, c, "")
	if info, err := os.Stat(c.csiSocket()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	p.stop()
	if _, err := os.Lstat(c.registrySocket()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the kubelet would still call the plugin: %v", err)
	}
}

func TestTheKubeletLearnsTheNodeAndItsLimit(t *testing.T) {
	for _, want := range []struct {
		driver       string
		given, limit int64
	}{{"local.tropopause.dev", 0, 0}, {"ebs.tropopause.dev", 0, 25}, {"ebs.tropopause.dev", 7, 7}, {"disk.tropopause.dev", 0, 16}} {
		c := testConfig(t)
		c.driverName, c.maxVolumes, c.host.Sys = want.driver, want.given, t.TempDir()
		startPlugin(t, c)
		if got := register(t, c, ""); got.NodeId != "node-1" || got.MaxVolumesPerNode != want.limit || got.AccessibleTopology != nil {
			t.Errorf("%+v: got %v", want, got)
		}
	}
}

func TestBadRequestsAreExplained(t *testing.T) {
	c := testConfig(t)
	c.host.Dev = t.TempDir()
	p := startPlugin(t, c)
	for _, bad := range []struct {
		id, path   string
		capability *csi.VolumeCapability
		code       codes.Code
		text       string
	}{
		{"disk-a", "--bind", capability("", readWriteOnce), codes.InvalidArgument, "must be an absolute path"},
		{"disk-a", c.kubeletDir, capability("ntfs", readWriteOnce), codes.InvalidArgument, `volume "disk-a": fsType "ntfs" is not supported`},
		{"disk-a", c.kubeletDir, capability("", readWriteMany), codes.InvalidArgument, "use the access mode ReadWriteOnce"},
		{"disk-a", c.kubeletDir, capability("", readWriteOnce, "helper=hunter2"), codes.InvalidArgument, `mountOptions[0] has "helper"`},
		{"a\n/../b", c.kubeletDir, capability("", readWriteOnce), codes.InvalidArgument, "volume handle is not valid"},
		{strings.Repeat("a", 1<<20), c.kubeletDir, capability("", readWriteOnce), codes.InvalidArgument, "1 to 512 bytes"},
		{"disk-a", c.kubeletDir, capability("XFS", readWriteOnce), codes.NotFound, "no such device"},
	} {
		_, err := p.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
			VolumeId: bad.id, StagingTargetPath: bad.path, VolumeCapability: bad.capability, Secrets: map[string]string{"key": "hunter2"},
		})
		wantError(t, err, bad.code, bad.text)
	}
	if log := p.log.String(); !strings.Contains(log, "ntfs") || strings.Contains(log, "hunter2") {
		t.Errorf("the log must have the errors and no secret:\n%s", log)
	}
}

func TestChangesToOneVolumeTakeTurns(t *testing.T) {
	n := &node{config: testConfig(t)}
	nothing := func() error { return nil }
	must(t, n.exclusively(t.Context(), "a", func() error {
		wantError(t, n.exclusively(t.Context(), "a", nothing), codes.Aborted, "still at work")
		return n.exclusively(t.Context(), "b", nothing)
	}))
	must(t, n.exclusively(t.Context(), "a", nothing))
}

func TestTheCommandLine(t *testing.T) {
	good := "--driver=ebs.tropopause.dev --node-name=a --kubelet-dir=" + testConfig(t).kubeletDir
	long := filepath.Join(t.TempDir(), strings.Repeat("a", 80))
	must(t, os.Mkdir(long, 0o750))
	for args, want := range map[string]string{
		"--version":                        "volume-node-plugin v0.0.0-dev (Tropopause",
		"--help":                           "--max-volumes",
		"":                                 `local.tropopause.dev; --node-name is ""`,
		"--drivr=a":                        "did you mean --driver?",
		good + " serve":                    `unexpected argument "serve"`,
		good + " --driver=ebs.csi.aws.com": "use one of disk.tropopause.dev, ebs.tropopause.dev, local",
		good + " --node-name=$(NODE_NAME)": "spec.nodeName",
		good + " --max-volumes=-1":         "--max-volumes is -1",
		good + " --kubelet-dir=.":          "not the absolute path of a folder",
		good + " --kubelet-dir=" + long:    "too long to hold a socket",
		good + " --health-address=9808":    "give a free HOST:PORT",
	} {
		var out strings.Builder
		err := Run(t.Context(), strings.Split(args, " "), &out)
		if err != nil {
			out.WriteString(err.Error())
		}
		if informs := args == "--help" || args == "--version"; !strings.Contains(out.String(), want) || informs != (err == nil) {
			t.Errorf("%q: got %q, %v; want %q", args, out.String(), err, want)
		}
	}
	t.Setenv("PATH", "")
	if err := Run(t.Context(), strings.Fields(good), io.Discard); err == nil || !strings.Contains(err.Error(), "is not on the PATH") {
		t.Errorf("with no tools: %v", err)
	}
}
