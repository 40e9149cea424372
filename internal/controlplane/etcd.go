package controlplane

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/tropopause/tropopause/internal/pki"
)

// etcd is a one-member cluster inside this process.
type etcd struct {
	server *embed.Etcd
	log    *os.File
	// apiServerArgs point an API server at it.
	apiServerArgs []string
}

func startEtcd(ctx context.Context, o Options) (*etcd, error) {
	tlsInfo, clientArgs, err := etcdCredentials(o.pkiDir())
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(o.logFile("etcd"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())

	config := embed.NewConfig()
	config.Dir = filepath.Join(o.Dir, "etcd")
	fatal := make(fatalHook)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(encoder, log, zap.WarnLevel), zap.WithPanicHook(fatal), zap.WithFatalHook(fatal)))
	config.UnsafeNoFsync = !o.Durable
	config.ClientTLSInfo = tlsInfo
	config.EnableGRPCGateway = false
	config.ListenPeerUrls = nil
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	// A lone member waits out an election before it serves.
	config.TickMs, config.ElectionMs = 20, 200

	server, err := fatal.start(config)
	if err != nil {
		_ = log.Close()
		return nil, fmt.Errorf("start etcd: %w (log: %s)", err, log.Name())
	}
	clientArgs = append(clientArgs, "--etcd-servers=https://"+server.Clients[0].Addr().String())
	e := &etcd{server: server, log: log, apiServerArgs: clientArgs}
	select {
	case <-server.Server.ReadyNotify():
		return e, nil
	case err = <-server.Err():
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	// Close waits for listeners, which wait for the server to be ready or stop.
	server.Server.Stop()
	_ = e.stop()
	return nil, fmt.Errorf("start etcd: %w (log: %s)", err, log.Name())
}

// etcdCredentials admits the API server alone. Every user of the machine can
// reach a loopback port, and no client of the cluster may go around RBAC.
func etcdCredentials(dir string) (server transport.TLSInfo, apiServerArgs []string, err error) {
	ca, err := pki.OpenAuthority(dir, "etcd-ca")
	if err != nil {
		return server, nil, err
	}
	serving, err := ca.Server("etcd", loopback)
	if err != nil {
		return server, nil, err
	}
	client, err := ca.Client("kube-apiserver")
	if err != nil {
		return server, nil, err
	}
	server = transport.TLSInfo{TrustedCAFile: ca.CertFile, ClientCertAuth: true}
	if server.CertFile, server.KeyFile, err = serving.Write(dir, "etcd"); err != nil {
		return server, nil, err
	}
	certFile, keyFile, err := client.Write(dir, "etcd-client")
	return server, []string{"--etcd-cafile=" + ca.CertFile, "--etcd-certfile=" + certFile, "--etcd-keyfile=" + keyFile}, err
}

func (e *etcd) stop() error {
	e.server.Close()
	return e.log.Close()
}
