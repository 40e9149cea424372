//go:build realnodes

package nodeplugin

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"google.golang.org/grpc"
)

// controller makes the disks that the sanity suite asks for. In a cluster the volume loop does that, without CSI's calls.
type controller struct {
	csi.UnimplementedControllerServer
	m     *machine
	disks map[string]*disk
}

func (*controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	expand := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_EXPAND_VOLUME}
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: []*csi.ControllerServiceCapability{{Type: &csi.ControllerServiceCapability_Rpc{Rpc: expand}}}}, nil
}

func (c *controller) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	d := c.m.newDisk(request.GetCapacityRange().GetRequiredBytes())
	c.disks[d.id] = d
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: d.id}}, nil
}

func (c *controller) ControllerExpandVolume(_ context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	size := request.GetCapacityRange().GetRequiredBytes()
	c.disks[request.GetVolumeId()].resize(size)
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: true}, nil
}

func (c *controller) DeleteVolume(_ context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, c.disks[request.GetVolumeId()].loop.Close()
}

// withController adds the controller to the plugin's capabilities, without which the suite skips its fullest tests.
func withController(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if response, ok := reply.(*csi.GetPluginCapabilitiesResponse); ok {
		service := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
		response.Capabilities = append(response.Capabilities, &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: service}})
	}
	return err
}

func TestSanity(t *testing.T) {
	m := newMachine(t)
	server := socket{path: filepath.Join(m.kubeletDir, "controller.sock"), server: grpc.NewServer()}
	csi.RegisterControllerServer(server.server, &controller{m: m, disks: map[string]*disk{}})
	// The suite looks for the identity service beside the controller.
	csi.RegisterIdentityServer(server.server, &node{config: m.config})
	must(t, server.listen())
	defer server.server.Stop()

	// The suite names no filesystem, so a blank disk would get ext4, which not every machine lets grow while mounted.
	withXFS := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if stage, ok := request.(*csi.NodeStageVolumeRequest); ok && stage.GetVolumeCapability().GetMount() != nil {
			stage.VolumeCapability.GetMount().FsType = "xfs"
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
	accessTypes := []string{"mount", "block"}
	for _, accessType := range accessTypes {
		config := sanity.NewTestConfig()
		config.Address, config.ControllerAddress = "unix://"+m.csiSocket(), "unix://"+server.path
		config.TargetPath, config.StagingPath = filepath.Join(m.kubeletDir, "target"), filepath.Join(m.kubeletDir, "staging")
		config.TestVolumeAccessType, config.TestVolumeSize, config.TestVolumeExpandSize = accessType, 320*mib, 640*mib
		config.DialOptions = append(config.DialOptions, grpc.WithChainUnaryInterceptor(withController, withXFS))
		ginkgo.Describe(accessType, func() { t.Cleanup(sanity.GinkgoTest(&config).Finalize) })
	}

	var report ginkgo.Report
	ginkgo.ReportAfterSuite("results", func(r ginkgo.Report) { report = r })
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.FocusStrings, suite.RandomSeed, reporter.NoColor = []string{"Node Service", "Identity Service"}, 1, true
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "CSI sanity", suite, reporter)

	passed := 0
	for _, spec := range report.SpecReports {
		// Volume and storage health are alpha, and the plugin does not offer them.
		if !slices.Contains(spec.ContainerHierarchyTexts, "Node Service") || strings.Contains(spec.FullText(), "Health") {
			continue
		}
		if spec.State != types.SpecStatePassed {
			t.Errorf("%s: %s", spec.FullText(), spec.State)
		} else {
			passed++
		}
	}
	if want := 24 * len(accessTypes); passed != want {
		t.Errorf("%d node tests passed, want %d", passed, want)
	}
}
