package nodeplugin

import (
	"context"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
)

const (
	readWriteOnce    = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	readWriteOncePod = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	readOnlyMany     = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	readWriteMany    = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER

	// rawBlock stands in place of a filesystem.
	rawBlock = "block"
)

func capability(kind string, mode csi.VolumeCapability_AccessMode_Mode, options ...string) *csi.VolumeCapability {
	c := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: kind, MountFlags: options}},
	}
	if kind == rawBlock {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

// testConfig has a kubelet folder with a short name, as a socket's path is limited.
func testConfig(t *testing.T) config {
	dir, err := os.MkdirTemp("/tmp", "kubelet") //nolint:usetesting // The name of t.TempDir is too long.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	c := defaultConfig()
	c.driverName, c.nodeName, c.kubeletDir = "local.tropopause.dev", "node-1", dir
	c.patience, c.socketCheckInterval = 200*time.Millisecond, 10*time.Millisecond
	c.offerPause, c.maxOfferPause = time.Hour, time.Hour
	return c
}

// plugin is a plugin that runs in the test's process.
type plugin struct {
	csi.NodeClient
	healthURL string
	log       ktesting.Buffer
	stop      func()
}

func startPlugin(t *testing.T, c config) *plugin {
	health, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(4)))
	ctx, cancel := context.WithCancel(klog.NewContext(context.WithoutCancel(t.Context()), logger))
	done := make(chan error)
	go func() { done <- serve(ctx, c, health) }()
	p := &plugin{
		healthURL: "http://" + health.Addr().String(),
		log:       logger.GetSink().(ktesting.Underlier).GetBuffer(),
		stop:      sync.OnceFunc(func() { cancel(); must(t, <-done) }),
	}
	t.Cleanup(p.stop)
	p.NodeClient = csi.NewNodeClient(dial(t, c.csiSocket()))
	return p
}

// dial waits for the socket to listen.
func dial(t *testing.T, socket string) *grpc.ClientConn {
	t.Helper()
	eventually(t, socket+" listens", func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatalf("it never came true that %s", what)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), text) || strings.Contains(got.Message(), "\n") {
		t.Fatalf("got %v; want %v with %q, on one line", err, code, text)
	}
}
