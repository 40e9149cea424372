package localcluster

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/realnode"
	"github.com/tropopause/tropopause/internal/sandbox"
)

const (
	realAPIServerPort = 6443
	hostsFile         = "hosts"
)

func network() sandbox.Network {
	return sandbox.Network{Bridge: localcloud.Bridge, Gateway: clusterspec.Gateway()}
}

// prepareRealNodes makes what they share.
func (c *Cluster) prepareRealNodes() (err error) {
	if err := os.MkdirAll(c.folder.path(sharedFolder), 0o700); err != nil {
		return err
	}
	if err := c.nameNodes(); err != nil {
		return err
	}
	if err := syscall.Mount(c.folder.path(sharedFolder, hostsFile), "/etc/hosts", "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the sandbox's /etc/hosts: %w", err)
	}
	// Pods reach it as any user. On the host, its folder keeps others out.
	if err := os.Chmod(c.cloud.ProviderEndpoint().Socket, 0o666); err != nil {
		return err
	}
	c.baseImages, err = c.target().programs.Node.WriteImages(c.folder.path(sharedFolder))
	return err
}

// nameNodes lets an API server reach a kubelet whose Node has no address yet, as
// the logs of a cloud manager that fails to start are there.
func (c *Cluster) nameNodes() error {
	if !c.sandboxed() {
		return nil
	}
	hosts := []byte("127.0.0.1 localhost\n::1 localhost\n")
	for _, in := range c.all() {
		if !in.hosted() {
			hosts = fmt.Appendf(hosts, "%s %s\n", in.machine.Addresses[0], in.shape.Name)
		}
	}
	// The file is mounted, and so is written in place.
	return os.WriteFile(c.folder.path(sharedFolder, hostsFile), hosts, 0o644)
}

func (b *boot) powerOnRealNode() error {
	c, id := b.cluster, b.machine.ID
	files, err := b.nodeCredentials()
	if err != nil {
		return fmt.Errorf("make its credentials: %w", err)
	}
	images := slices.Clone(c.baseImages)
	for _, image := range b.shape.Software.Images {
		// A node keeps what it has imported, so an archive may go once it has booted.
		if _, err := os.Stat(image.Path); err == nil || image.Digest != "" && !b.state().booted {
			images = append(images, image.Path)
		}
	}
	provider := c.cloud.ProviderEndpoint()
	b.real = &realnode.Config{
		Name: b.shape.Name, Address: b.machine.Addresses[0], Network: network(),
		PodCIDR: c.target().spec.Cluster.Spec.Networking.PodCIDRs[0],
		Taints:  b.shape.Setup.Taints, KubeletArgs: b.shape.Software.KubeletArgs, Assets: b.shape.Setup.Files, HookEnv: b.hookEnv(),
		Disk: b.root(), LogDir: b.logDir(), Door: doorPath(c.folder.dir, b.shape.Name), Programs: b.programs.Node, Images: images, Files: files,
		Cloud: realnode.Cloud{
			InstanceID: id, ClusterID: c.name, Socket: provider.Socket, TokenFile: provider.TokenFile,
			GuestDir: c.cloud.GuestDir(id), CSIDriver: csiDriver,
		},
	}
	b.keep(func(ctx context.Context) error { return realnode.Run(ctx, *b.real, c.cgroup) })
	return nil
}

// nodeCredentials are a node's files in /etc/kubernetes, where kubeadm has them.
func (in *instance) nodeCredentials() (map[string][]byte, error) {
	plane, name := in.cluster.controlPlane, in.shape.Name
	serving, err := plane.KubeletPair(name, in.machine.Addresses[0])
	if err != nil {
		return nil, err
	}
	clients, err := plane.KubeletClientAuthorities()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{realnode.KubeletCert: serving.Cert, realnode.KubeletKey: serving.Key, realnode.KubeletClientCAs: clients}
	copies := map[string]string{realnode.CACert: plane.CAFile()}
	// Each has a user, and then the user's groups.
	kubeconfigs := map[string][]string{
		realnode.KubeletKubeconfig:   {"system:node:" + name, "system:nodes"},
		realnode.KubeProxyKubeconfig: {"system:kube-proxy"},
		realnode.AdminKubeconfig:     {"admin", "system:masters"},
	}
	if id := in.shape.Setup.JoinsWith; id != "" {
		delete(kubeconfigs, realnode.KubeletKubeconfig)
		if files[realnode.BootstrapKubeconfig], err = in.bootstrapKubeconfig(id); err != nil {
			return nil, err
		}
	}
	if _, labelled := in.shape.Setup.Labels[clusterspec.ControlPlaneKey]; labelled {
		copies["pki/sa.key"] = plane.ServiceAccountKeyFile()
		kubeconfigs["controller-manager.conf"] = []string{"system:" + shape.CoreManager}
	}
	for name, source := range copies {
		if files[name], err = os.ReadFile(source); err != nil {
			return nil, err
		}
	}
	for name, identity := range kubeconfigs {
		if files[name], err = plane.NodeKubeconfig(identity[0], identity[1:]...); err != nil {
			return nil, err
		}
	}
	return files, nil
}
