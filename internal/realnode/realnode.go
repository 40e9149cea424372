// Package realnode runs a node with containerd, a kubelet and kube-proxy, as a
// machine in a sandbox. It changes nothing on the host but the node's own folders.
package realnode

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/sandbox"
)

// Role is the name under which sandbox.Main must be given Boot.
const Role = "node"

// Config describes one node. Its paths are the host's, and absolute.
type Config struct {
	Name    string
	Address netip.Addr
	Network sandbox.Network
	// PodCIDR is the range of the whole cluster.
	PodCIDR string
	// Taints are those with which the Node registers.
	Taints []shape.Taint
	// KubeletArgs follow the built-in flags.
	KubeletArgs []string
	// Assets are written after the node's own files.
	Assets []shape.File
	// HookEnv is added to the environment of hooks.
	HookEnv []string
	// Disk is the folder of all that the node keeps while it is off.
	Disk   string
	LogDir string
	// Door is the socket through which commands enter.
	Door     string
	Programs Programs
	// Images are archives to import. One of them must hold PauseImage.
	Images []string
	// Files go in /etc/kubernetes, by relative path. They must include the
	// credentials that this package has constants for.
	Files map[string][]byte
	Cloud Cloud
}

// The credentials that a node needs, as keys of Config.Files.
const (
	CACert            = "pki/ca.crt"
	KubeletClientCAs  = "pki/kubelet-client-ca.crt"
	KubeletCert       = "pki/kubelet.crt"
	KubeletKey        = "pki/kubelet.key"
	KubeletKubeconfig = "kubelet.conf"
	// BootstrapKubeconfig may be given in place of that, which the kubelet then writes.
	BootstrapKubeconfig = "bootstrap-kubelet.conf"
	KubeProxyKubeconfig = "kube-proxy.conf"
	AdminKubeconfig     = "admin.conf"
)

// Cloud is what a node has of the local cloud.
type Cloud struct {
	InstanceID, ClusterID string
	// Socket and TokenFile are the provider's.
	Socket, TokenFile string
	// GuestDir becomes /dev/disk/by-id.
	GuestDir string
	// CSIDriver is served by Programs.NodePlugin, if there is one.
	CSIDriver string
}

// machine is what Boot is told.
type machine struct {
	Config
	Cgroup sandbox.Cgroup
}

// Run powers a node on, with a cgroup below parent. It then waits for each Step. It
// must be called in the router's box. When ctx ends the node loses power, and so tells nobody.
func Run(ctx context.Context, c Config, parent sandbox.Cgroup) error {
	if err := run(ctx, c, parent); err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	return nil
}

func run(ctx context.Context, c Config, parent sandbox.Cgroup) error {
	if err := errors.Join(os.MkdirAll(c.Disk, 0o700), os.MkdirAll(c.LogDir, 0o700)); err != nil {
		return err
	}
	if err := c.resolveLinks(); err != nil {
		return err
	}
	console, err := os.OpenFile(c.logFile("console"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	cgroup, err := parent.Child(c.Name)
	if err != nil {
		return err
	}
	// A link's name is too short for a node's.
	port := fmt.Sprintf("node%x", c.Address.AsSlice())
	err = sandbox.Run(ctx, sandbox.Box{
		Role: Role, Config: machine{Config: c, Cgroup: cgroup}, Cgroup: cgroup, Machine: true,
		Env:    []string{"PATH=" + c.Programs.Path, "TMPDIR=" + tempDir},
		Stdout: console, Stderr: console,
		Connect: func(pid int) error { return c.Network.Plug(port, pid, c.Address) },
	})
	return errors.Join(err, c.Network.Unplug(port))
}

// resolveLinks is for the paths that a node uses as the host does. A link may lead
// to a place that the node covers, such as /var/lib.
func (c *Config) resolveLinks() (failure error) {
	resolve := func(path string) string {
		resolved, err := filepath.EvalSymlinks(path)
		failure = errors.Join(failure, err)
		return resolved
	}
	c.LogDir, c.Images = resolve(c.LogDir), slices.Clone(c.Images)
	for i, archive := range c.Images {
		c.Images[i] = resolve(archive)
	}
	// The door does not exist yet, and a program must keep its name.
	for _, path := range []*string{&c.Door, &c.Programs.Kubelet, &c.Programs.KubeProxy, &c.Programs.Kubectl, &c.Programs.NodePlugin} {
		if *path != "" {
			*path = filepath.Join(resolve(filepath.Dir(*path)), filepath.Base(*path))
		}
	}
	return failure
}

func (c Config) logFile(name string) string { return filepath.Join(c.LogDir, name+".log") }

// Boot is the role that Run starts on the node.
func Boot() sandbox.Role {
	return sandbox.RoleOf(func(ctx context.Context, m machine) error {
		if err := m.Network.SetUpMachine(m.Address); err != nil {
			return err
		}
		if err := m.setUpFilesystem(); err != nil {
			return err
		}
		if err := m.writeFiles(); err != nil {
			return err
		}
		door, err := sandbox.OpenDoor(m.Door, m.welcome())
		if err != nil {
			return err
		}
		defer door.Close()
		return m.serveSteps(ctx)
	})
}

func (m machine) welcome() sandbox.Welcome {
	return sandbox.Welcome{Isolated: true, Env: []string{"KUBECONFIG=" + kubernetesFile(AdminKubeconfig)}, Path: filepath.Dir(m.Programs.Kubectl)}
}
