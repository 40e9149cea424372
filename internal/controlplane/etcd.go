package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/tropopause/tropopause/internal/pki"
)

// etcdCluster is the members of one etcd, all inside this process. They are numbered from 1.
type etcdCluster struct {
	dir     string
	durable bool
	tls     transport.TLSInfo
	// clientArgs let an API server in.
	clientArgs []string
	// peers is nil for a member that is alone for good.
	peers *peers

	// changing is held while the membership changes.
	changing sync.Mutex
	mu       sync.Mutex
	voters   map[int]*Etcd
}

// newEtcdCluster admits only API servers. Every user of the machine can reach a
// loopback port, and no client of the cluster may go around RBAC.
func newEtcdCluster(o Options) (*etcdCluster, error) {
	ca, err := pki.OpenAuthority(o.pkiDir(), "etcd-ca")
	if err != nil {
		return nil, err
	}
	serving, err := ca.Server("etcd", loopback)
	if err != nil {
		return nil, err
	}
	client, err := ca.Client("kube-apiserver")
	if err != nil {
		return nil, err
	}
	c := &etcdCluster{dir: o.Dir, durable: o.Durable, tls: transport.TLSInfo{TrustedCAFile: ca.CertFile, ClientCertAuth: true}, voters: map[int]*Etcd{}}
	if c.tls.CertFile, c.tls.KeyFile, err = serving.Write(o.pkiDir(), "etcd"); err != nil {
		return nil, err
	}
	certFile, keyFile, err := client.Write(o.pkiDir(), "etcd-client")
	c.clientArgs = []string{"--etcd-cafile=" + ca.CertFile, "--etcd-certfile=" + certFile, "--etcd-keyfile=" + keyFile}
	return c, err
}

func memberName(member int) string { return "etcd-" + strconv.Itoa(member) }

func (c *etcdCluster) dataDir(member int) string {
	if member == 1 {
		return filepath.Join(c.dir, "etcd")
	}
	return filepath.Join(c.dir, memberName(member))
}

// Etcd is a member that is running.
type Etcd struct {
	server *embed.Etcd
	log    *os.File
	close  func() error
}

// start runs a member from its data, or with none as a new cluster, and waits until it has a quorum.
func (c *etcdCluster) start(ctx context.Context, member int, logDir string, adjust ...func(*embed.Config)) (*Etcd, error) {
	log, err := os.OpenFile(filepath.Join(logDir, "etcd.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	config, fatal := c.config(member), make(fatalHook)
	core := zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), log, zap.WarnLevel)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(core, zap.WithPanicHook(fatal), zap.WithFatalHook(fatal)))
	for _, change := range adjust {
		change(config)
	}
	server, err := fatal.start(config)
	if err != nil {
		_ = log.Close()
		return nil, fmt.Errorf("start etcd: %w (log: %s)", err, log.Name())
	}
	e := &Etcd{server: server, log: log}
	e.close = sync.OnceValue(func() error {
		c.mu.Lock()
		if c.voters[member] == e {
			delete(c.voters, member)
		}
		c.mu.Unlock()
		// Close would wait for listeners that wait for the server, and for peers that may be gone.
		server.Server.HardStop()
		server.Close()
		return log.Close()
	})
	select {
	case <-server.Server.ReadyNotify():
		return e, nil
	case <-e.Done():
		err = errors.New("it has stopped")
	case err = <-server.Err():
	case <-ctx.Done():
		err = fmt.Errorf("it has no quorum: %w", context.Cause(ctx))
	}
	return nil, errors.Join(fmt.Errorf("start etcd: %w (log: %s)", err, log.Name()), e.Close())
}

func (c *etcdCluster) config(member int) *embed.Config {
	config := embed.NewConfig()
	config.Dir = c.dataDir(member)
	config.UnsafeNoFsync = !c.durable
	config.ClientTLSInfo = c.tls
	config.EnableGRPCGateway = false
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: loopback + ":0"}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	if c.peers == nil {
		// A lone member waits out an election before it serves.
		config.ListenPeerUrls, config.TickMs, config.ElectionMs = nil, 20, 200
		return config
	}
	config.Name, config.PeerTLSInfo = memberName(member), c.peers.tls
	config.ListenPeerUrls = []url.URL{c.peers.url(member)}
	config.AdvertisePeerUrls = config.ListenPeerUrls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	// Its own check holds each change back for five seconds. Ours is in RemoveEtcd.
	config.StrictReconfigCheck, config.MaxLearners = false, MaxMembers
	return config
}

// URL is where the member serves clients.
func (e *Etcd) URL() string { return "https://" + e.server.Clients[0].Addr().String() }

// Done is closed when the member has stopped, as it does when it is removed.
func (e *Etcd) Done() <-chan struct{} { return e.server.Server.StopNotify() }

// Resign stops the member once it has handed over any leadership, which spares the others an election.
func (e *Etcd) Resign() { e.server.Server.Stop() }

// Close stops the member at once, and tells no other. It may be called again.
func (e *Etcd) Close() error { return e.close() }
