package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/realnode"
	"github.com/tropopause/tropopause/internal/sandbox"
)

const realAPIServerPort = 6443

func network() sandbox.Network {
	return sandbox.Network{Bridge: localcloud.Bridge, Gateway: spec.Gateway()}
}

func (c *Cluster) setUpRouter() error {
	if c.cgroup == nil {
		return errors.New("a cluster with real nodes must be started in a sandbox")
	}
	return network().SetUpRouter()
}

// prepareRealNodes makes what the nodes share. The function that it returns runs
// one of them until its context ends or the instance is terminated.
func (c *Cluster) prepareRealNodes(ctx context.Context, instances []cloudapi.Instance) (func(context.Context, cloudapi.Instance) error, error) {
	if err := c.removeTerminatedDisks(ctx); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.folder.path(sharedFolder), 0o700); err != nil {
		return nil, err
	}
	if err := c.nameNodes(instances); err != nil {
		return nil, err
	}
	if err := c.publishClusterInfo(ctx); err != nil {
		return nil, err
	}
	// Pods reach it as any user. On the host, its folder keeps others out.
	if err := os.Chmod(c.cloud.ProviderEndpoint().Socket, 0o666); err != nil {
		return nil, err
	}
	images, err := c.programs.Node.WriteImages(c.folder.path(sharedFolder))
	if err != nil {
		return nil, err
	}
	images = append(images, c.spec.Spec.Nodes.Images...)
	return func(ctx context.Context, instance cloudapi.Instance) error {
		return c.runRealNode(ctx, instance, images)
	}, nil
}

func (c *Cluster) runRealNode(ctx context.Context, instance cloudapi.Instance, images []string) error {
	files, err := c.nodeCredentials(instance)
	if err != nil {
		return fmt.Errorf("make the credentials of %s: %w", instance.Name, err)
	}
	provider := c.cloud.ProviderEndpoint()
	config := realnode.Config{
		Name: instance.Name, Address: instance.Addresses[0], Network: network(),
		PodCIDR: c.spec.Spec.Networking.PodCIDRs[0], ControlPlane: c.isControlPlane(instance.Name),
		Disk: c.folder.path(nodesFolder, instance.ID), LogDir: c.folder.path(logsFolder, instance.Name),
		Door: doorPath(c.folder.dir, instance.Name), Programs: c.programs.Node, Images: images, Files: files,
		Cloud: realnode.Cloud{
			InstanceID: instance.ID, ClusterID: c.spec.Metadata.Name, Socket: provider.Socket, TokenFile: provider.TokenFile,
			GuestDir: c.cloud.GuestDir(instance.ID), CSIDriver: csiDriver,
		},
	}
	err = c.cloud.WhileRunning(ctx, instance.ID, func(ctx context.Context) error { return realnode.Run(ctx, config, c.cgroup) })
	if err != nil || ctx.Err() != nil {
		return err
	}
	// The cloud closes only after ctx has ended, so the instance is terminated.
	return os.RemoveAll(config.Disk)
}

// removeTerminatedDisks catches up with a run that ended right after a termination.
func (c *Cluster) removeTerminatedDisks(ctx context.Context) error {
	instances, err := c.Cloud.ListInstances(ctx)
	for _, instance := range instances {
		if instance.State == cloudapi.Terminated {
			err = errors.Join(err, os.RemoveAll(c.folder.path(nodesFolder, instance.ID)))
		}
	}
	return err
}

// publishClusterInfo does as kubeadm does. It is how an installer finds the API
// server for pods that start before kube-proxy.
func (c *Cluster) publishClusterInfo(ctx context.Context) error {
	kubeconfig, err := c.controlPlane.ClusterInfo()
	if err != nil {
		return err
	}
	info := coreapply.ConfigMap("cluster-info", metav1.NamespacePublic).WithData(map[string]string{"kubeconfig": string(kubeconfig)})
	_, err = c.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Apply(ctx, info, metav1.ApplyOptions{FieldManager: "local-cluster", Force: true})
	return err
}

// nameNodes lets the API server reach a kubelet whose Node has no address yet, as
// the logs of a cloud manager that fails to start are there.
func (c *Cluster) nameNodes(instances []cloudapi.Instance) error {
	hosts := []byte("127.0.0.1 localhost\n::1 localhost\n")
	for _, instance := range instances {
		hosts = fmt.Appendf(hosts, "%s %s\n", instance.Addresses[0], instance.Name)
	}
	path := c.folder.path(sharedFolder, "hosts")
	if err := os.WriteFile(path, hosts, 0o644); err != nil {
		return err
	}
	if err := syscall.Mount(path, "/etc/hosts", "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the sandbox's /etc/hosts: %w", err)
	}
	return nil
}

// nodeCredentials are a node's files in /etc/kubernetes, where kubeadm has them.
func (c *Cluster) nodeCredentials(instance cloudapi.Instance) (map[string][]byte, error) {
	serving, err := c.controlPlane.KubeletPair(instance.Name, instance.Addresses[0])
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{realnode.KubeletCert: serving.Cert, realnode.KubeletKey: serving.Key}
	copies := map[string]string{realnode.CACert: c.controlPlane.CAFile()}
	// Each has a user, and then the user's groups.
	kubeconfigs := map[string][]string{
		realnode.KubeletKubeconfig:   {"system:node:" + instance.Name, "system:nodes"},
		realnode.KubeProxyKubeconfig: {"system:kube-proxy"},
		realnode.AdminKubeconfig:     {"admin", "system:masters"},
	}
	if c.isControlPlane(instance.Name) {
		copies["pki/sa.key"] = c.controlPlane.ServiceAccountKeyFile()
		kubeconfigs["controller-manager.conf"] = []string{"system:" + coreManagerName}
	}
	for name, source := range copies {
		if files[name], err = os.ReadFile(source); err != nil {
			return nil, err
		}
	}
	for name, identity := range kubeconfigs {
		if files[name], err = c.controlPlane.NodeKubeconfig(identity[0], identity[1:]...); err != nil {
			return nil, err
		}
	}
	return files, nil
}
