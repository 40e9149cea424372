package localcluster

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/manifest"
)

// clientNames are the programs of the control plane that are clients of the API.
func clientNames() []string { return []string{shape.Scheduler, shape.CoreManager, shape.CloudManager} }

// client says how to run one of those. One with no path is left out.
type client struct {
	name, title string
	path        string
	user        string
	// args decide what it does. The flags that connect it are added at its start.
	args []string
	// extraArgs are the user's. They come last, and so win.
	extraArgs []string
	readyPath string
	// rbacArgs make it print its roles. A stock program has built-in ones.
	rbacArgs []string
}

func (c *Cluster) client(name string, s shape.Shape, paths programPaths) client {
	// The loss of an instance costs this long with no leader. The deadline allows for a busy machine.
	election := []string{"--leader-elect-lease-duration=20s", "--leader-elect-renew-deadline=15s"}
	if s.Name == shape.Hosted {
		// No standby is waiting, and an exit would end the cluster.
		election = []string{"--leader-elect-lease-duration=60s", "--leader-elect-renew-deadline=45s"}
	}
	if name == shape.Scheduler {
		return client{name: name, title: name, path: paths.Scheduler, user: "system:" + name, args: election, readyPath: "/readyz"}
	}
	networking := c.target().spec.Cluster.Spec.Networking
	m := client{name: name, args: append(election,
		"--cluster-name="+c.name,
		"--use-service-account-credentials",
		"--cluster-cidr="+strings.Join(networking.PodCIDRs, ","),
		"--node-monitor-period=1s",
	)}
	if name == shape.CloudManager {
		m.path, m.extraArgs = paths.CloudManager, s.Software.CloudManager.Args
		m.args = append(m.args, "--cloud-provider=local", "--cloud-config="+c.folder.path(cloudConfigFile))
		if s.Software.Dashboard {
			// Any port gives the same roles.
			return m.asTropopause(dashboardArgs(1024)...)
		}
		return m.asTropopause()
	}
	m.path, m.extraArgs = paths.CoreManager, s.Software.CoreManager.Args
	m.args = append(m.args,
		"--allocate-node-cidrs",
		"--service-cluster-ip-range="+strings.Join(networking.ServiceCIDRs, ","),
		"--node-monitor-grace-period="+c.nodeGrace().String(),
		"--node-startup-grace-period="+c.nodeGrace().String(),
	)
	// A second --controllers would add to the first.
	if !slices.ContainsFunc(m.extraArgs, func(arg string) bool { return strings.HasPrefix(arg, "--controllers=") }) {
		m.args = append(m.args, "--controllers=*,bootstrapsigner,tokencleaner")
	}
	if s.Software.CoreManager.Implementation == clusterspec.Stock {
		m.title, m.user, m.readyPath = "the stock "+name, "system:"+name, "/healthz"
		// By default it creates its plugin folder under /usr.
		m.args = append(m.args, "--cloud-provider=external", "--flex-volume-plugin-dir="+c.folder.path(controlPlaneFolder, "flex-volumes"))
		return m
	}
	// It is the cluster's only core manager, so a loop that the user leaves out is meant to run nowhere.
	m.args = append(m.args, "--allow-uncovered-controllers")
	return m.asTropopause()
}

func dashboardArgs(port int) []string {
	if port == 0 {
		return nil
	}
	return []string{"--dashboard-port=" + strconv.Itoa(port)}
}

// asTropopause gives one of our managers a user and accounts to which no built-in role is bound.
func (m client) asTropopause(laterArgs ...string) client {
	m.title, m.user, m.readyPath = m.name, "tropopause:"+m.name, "/readyz"
	m.args = append(m.args, "--service-account-prefix=tropopause-")
	m.rbacArgs = slices.Concat([]string{"rbac", "--user=" + m.user}, m.args, laterArgs, m.extraArgs)
	return m
}

// checkFlags has our managers judge the flags that a target would give them.
func (c *Cluster) checkFlags(ctx context.Context, t *target) error {
	for _, name := range []string{shape.CloudManager, shape.CoreManager} {
		if _, err := c.client(name, t.shapes[0], t.programs).roles(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m client) roles(ctx context.Context) ([]byte, error) {
	if m.path == "" || m.rbacArgs == nil {
		return nil, nil
	}
	return output(ctx, m.path, m.rbacArgs...)
}

// rights remembers the roles that each program was last given, which its replicas need not be given again.
type rights struct{ byName sync.Map }

type granted struct {
	sync.Mutex
	roles []byte
}

// admit gives a program its rights. If it is to be the only one, its lease is freed.
func (c *Cluster) admit(ctx context.Context, m client, alone bool) error {
	roles, err := m.roles(ctx)
	if err != nil {
		return err
	}
	entry, _ := c.rights.byName.LoadOrStore(m.name, &granted{})
	last := entry.(*granted)
	last.Lock()
	defer last.Unlock()
	// Another API server may be stopping under these requests.
	return await(ctx, func() error {
		if !bytes.Equal(roles, last.roles) {
			if err := manifest.ApplyRBAC(ctx, c.controlPlane.AdminConfig(), roles); err != nil {
				return err
			}
			last.roles = roles
		}
		if alone {
			return c.freeLease(ctx, m.name)
		}
		return nil
	})
}

// freeLease spares the next leader the wait. It is only for when no holder can be running.
func (c *Cluster) freeLease(ctx context.Context, name string) error {
	err := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Cluster) connectionArgs(m client, member int) ([]string, error) {
	own := fmt.Sprintf("%s-%d", m.name, member)
	kubeconfig := c.folder.path(controlPlaneFolder, own+".kubeconfig")
	if err := c.controlPlane.WriteKubeconfig(kubeconfig, m.user); err != nil {
		return nil, err
	}
	args, err := c.controlPlane.ServingArgs(own)
	if err != nil {
		return nil, err
	}
	if m.name == shape.CoreManager {
		plane := c.controlPlane
		args = append(args, "--root-ca-file="+plane.CAFile(), "--service-account-private-key-file="+plane.ServiceAccountKeyFile(),
			"--cluster-signing-cert-file="+plane.CAFile(), "--cluster-signing-key-file="+plane.CAKeyFile())
	}
	return append(args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig), nil
}
