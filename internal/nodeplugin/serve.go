// Package nodeplugin is the CSI node service of every Tropopause volume driver. It registers with the kubelet, and
// formats, mounts and grows the disks that the cloud manager attaches. It talks to neither the API server nor a cloud.
package nodeplugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	pluginregistration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
	"github.com/tropopause/tropopause/internal/version"
)

// serve runs the plugin until ctx ends, and then until its calls have. Mounts stay. The health listener may be nil.
func serve(ctx context.Context, c config, health net.Listener) error {
	logger := klog.FromContext(ctx)
	lock, err := lockFolder(c.pluginDir())
	if err != nil {
		return err
	}
	defer lock.Close()

	s := newServer(logger, c)
	defer s.stop()
	if err := s.listen(); err != nil {
		return err
	}
	if health != nil {
		mux := http.NewServeMux()
		mux.Handle("GET /livez", &s.listening)
		mux.Handle("GET /readyz", &s.registered)
		server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		// If this fails, so do the probes.
		go func() { _ = server.Serve(health) }()
	}
	logger.Info("Serving", "driver", c.driverName, "version", version.String(), "socket", s.csi.path)

	s.keepRegistered(ctx, c)
	return nil
}

// keepRegistered makes a new socket whenever the kubelet needs one. A kubelet up to at least 1.34 never calls a
// socket again once it has refused it, which it does for a slow API server or the CSINode of an earlier Node.
func (s *server) keepRegistered(ctx context.Context, c config) {
	logger := klog.FromContext(ctx)
	offered, pause := time.Now(), c.offerPause
	for ticks := time.Tick(c.socketCheckInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		switch {
		case !s.csi.intact() || !s.registry.intact():
			logger.Info("A socket is gone, so the plugin registers again")
			s.registered.set(errUnregistered)
		case s.registered.get() == nil:
			pause = c.offerPause
			continue
		case time.Since(offered) < pause:
			continue
		default:
			logger.Info("Asking the kubelet again to register the plugin")
			pause = min(2*pause, c.maxOfferPause)
		}
		offered = time.Now()
		if err := s.listen(); err != nil {
			logger.Error(err, "Not serving")
		}
	}
}

// server is the plugin's two sockets and their health.
type server struct {
	csi, registry         socket
	listening, registered check
}

func newServer(logger klog.Logger, c config) *server {
	s := &server{
		csi:      socket{path: c.csiSocket(), server: grpc.NewServer(grpc.UnaryInterceptor(report(logger)))},
		registry: socket{path: c.registrySocket(), server: grpc.NewServer(grpc.UnaryInterceptor(report(logger)))},
	}
	s.registered.set(errUnregistered)
	n := &node{config: c, driver: device.Drivers()[c.driverName], mounter: mounts.NewMounter()}
	csi.RegisterIdentityServer(s.csi.server, n)
	csi.RegisterNodeServer(s.csi.server, n)
	pluginregistration.RegisterRegistrationServer(s.registry.server, &registration{driverName: c.driverName, endpoint: s.csi.path, registered: &s.registered})
	return s
}

// listen makes the registry's socket last, because the kubelet calls the other as soon as that appears.
func (s *server) listen() (err error) {
	s.registry.close()
	if !s.csi.intact() {
		err = s.csi.listen()
	}
	if err == nil {
		err = s.registry.listen()
	}
	s.listening.set(err)
	return err
}

func (s *server) stop() {
	s.registry.close()
	s.registry.server.Stop()
	s.csi.server.GracefulStop()
	s.csi.close()
}

// lockFolder keeps two plugins from taking the sockets from each other.
func lockFolder(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return nil, err
	}
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("another plugin serves %s: run one for each driver and node", path)
		}
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return folder, nil
}
