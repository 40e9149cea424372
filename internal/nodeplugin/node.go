package nodeplugin

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/filesystem"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
	"github.com/tropopause/tropopause/internal/version"
)

// node is the CSI identity and node services. It remembers nothing: each call reads the devices and mounts afresh.
type node struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	config
	driver  device.Driver
	mounter mounts.Mounter
	// busy maps the ID of each volume that a call is changing to a channel that closes when the call ends.
	busy sync.Map
}

func (n *node) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: n.driverName, VendorVersion: version.String()}, nil
}

func (*node) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	online := &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}
	return &csi.GetPluginCapabilitiesResponse{
		Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: online}}},
	}, nil
}

func (*node) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

// NodeGetInfo gives no topology: the volume loop goes by the Node's provider ID and zone label.
func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	limit := n.maxVolumes
	if limit == 0 {
		limit = n.driver.MaxVolumes(n.host)
	}
	return &csi.NodeGetInfoResponse{NodeId: n.nodeName, MaxVolumesPerNode: limit}, nil
}

// NodeGetCapabilities omits VOLUME_MOUNT_GROUP, which leaves fsGroup to the kubelet.
func (*node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}},
		})
	}
	return response, nil
}

// exclusively runs a change to a volume in its turn. The kubelet sets a volume up for several pods at once, and repeats
// a call that timed out while the first still runs.
func (n *node) exclusively(ctx context.Context, id string, change func() error) error {
	wait, cancel := n.patiently(ctx)
	defer cancel()
	done := make(chan struct{})
	for {
		earlier, taken := n.busy.LoadOrStore(id, done)
		if !taken {
			break
		}
		select {
		case <-earlier.(chan struct{}):
		case <-wait.Done():
			return status.Error(codes.Aborted, "an earlier call is still at work on it")
		}
	}
	defer close(done)
	defer n.busy.Delete(id)
	return change()
}

// patiently bounds a wait. The kubelet shows the error that follows, and calls again.
func (n *node) patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, n.patience)
}

// report gives each error its CSI code and its volume, and logs it. Requests are never logged, as they may hold secrets.
func report(logger klog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		logger, subject := logger.WithValues("call", path.Base(info.FullMethod)), ""
		if named, ok := request.(interface{ GetVolumeId() string }); ok && named.GetVolumeId() != "" {
			id := fmt.Sprintf("%.*s", maxIDLength, named.GetVolumeId())
			logger, subject = logger.WithValues("volume", id), fmt.Sprintf("volume %q: ", id)
		}
		start := time.Now()
		response, err := handle(klog.NewContext(ctx, logger), request)
		if err != nil {
			message := status.Convert(err).Message()
			logger.Error(errors.New(message), "Call failed", "code", codeOf(err))
			return nil, status.Error(codeOf(err), subject+message)
		}
		logger.V(4).Info("Call succeeded", "duration", time.Since(start))
		return response, nil
	}
}

func codeOf(err error) codes.Code {
	if known, ok := status.FromError(err); ok {
		return known.Code()
	}
	_, refused := errors.AsType[filesystem.Refusal](err)
	switch {
	case refused || errors.Is(err, mounts.ErrOccupied):
		return codes.FailedPrecondition
	case errors.Is(err, device.ErrInvalid):
		return codes.InvalidArgument
	case errors.Is(err, device.ErrAbsent):
		return codes.NotFound
	case errors.Is(err, device.ErrLocked):
		return codes.Aborted
	}
	return codes.Internal
}
