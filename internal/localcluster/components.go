package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
)

// component is a child that is a client of the API server and serves its health.
// One with no path is left out.
type component struct {
	name, title string
	path        string
	user        string
	// args decide what it does. The flags that connect it are added at its start.
	args []string
	// extraArgs are the user's. They come last, and so win.
	extraArgs []string
	readyPath string
	// rbac is applied before it starts. A stock component has built-in roles.
	rbac []byte
	// dashboard is nil if it serves none.
	dashboard *dashboardServer
}

type components struct{ scheduler, coreManager, cloudManager component }

func (c *Cluster) components(ctx context.Context) (all components, err error) {
	s := c.spec.Spec
	shared := []string{
		"--cluster-name=" + c.spec.Metadata.Name,
		"--use-service-account-credentials",
		"--cluster-cidr=" + strings.Join(s.Networking.PodCIDRs, ","),
		"--node-monitor-period=1s",
		// No standby is waiting, so a busy machine should not cost the lease.
		"--leader-elect-lease-duration=60s",
		"--leader-elect-renew-deadline=45s",
	}
	all.scheduler = component{
		name: schedulerName, title: schedulerName, path: c.programs.Scheduler, user: "system:" + schedulerName,
		args: []string{"--leader-elect=false"}, readyPath: "/readyz",
	}
	c.dashboard = newDashboardServer(c.spec)
	all.cloudManager, err = asTropopause(ctx, component{
		name: cloudManagerName, path: c.programs.CloudManager, extraArgs: s.CloudManager.ExtraArgs, dashboard: c.dashboard,
		args: slices.Concat(shared, []string{"--cloud-provider=local", "--cloud-config=" + c.folder.path(cloudConfigFile)}),
	})
	if err != nil {
		return all, err
	}
	core := component{
		name: coreManagerName, path: c.programs.CoreManager, extraArgs: s.CoreManager.ExtraArgs,
		args: slices.Concat(shared, []string{
			"--allocate-node-cidrs",
			"--service-cluster-ip-range=" + strings.Join(s.Networking.ServiceCIDRs, ","),
			"--node-monitor-grace-period=" + c.nodeGrace().String(),
			"--node-startup-grace-period=" + c.nodeGrace().String(),
		}),
	}
	if s.CoreManager.Implementation == spec.Stock {
		core.title, core.user, core.readyPath = "the stock "+core.name, "system:"+core.name, "/healthz"
		// By default it creates its plugin folder under /usr.
		core.args = append(core.args, "--cloud-provider=external", "--flex-volume-plugin-dir="+c.folder.path(controlPlaneFolder, "flex-volumes"))
		all.coreManager = core
		return all, nil
	}
	// It is the cluster's only core manager.
	core.args = append(core.args, "--allow-uncovered-controllers")
	all.coreManager, err = asTropopause(ctx, core)
	return all, err
}

// asTropopause gives one of our managers a user and accounts to which no
// built-in role is bound, and asks it for the rules that they need.
func asTropopause(ctx context.Context, m component) (_ component, err error) {
	if m.path == "" {
		return m, nil
	}
	m.title, m.user, m.readyPath = m.name, "tropopause:"+m.name, "/readyz"
	m.args = append(m.args, "--service-account-prefix=tropopause-")
	m.rbac, err = output(ctx, m.path, slices.Concat([]string{"rbac", "--user=" + m.user}, m.args, m.dashboard.args(), m.extraArgs)...)
	return m, err
}

func (c *Cluster) startComponent(ctx context.Context, m component) error {
	if m.path == "" {
		return nil
	}
	if err := c.admit(ctx, m); err != nil {
		return fmt.Errorf("prepare for %s: %w", m.name, err)
	}
	connection, err := c.connectionArgs(m)
	if err != nil {
		return err
	}
	child, port, err := process.Serve(ctx, process.Server{
		Command: func(port int) process.Command {
			return process.Command{
				Name: m.name,
				Path: m.path,
				Args: slices.Concat(m.args, connection, []string{"--secure-port=" + strconv.Itoa(port)}, m.dashboard.args(), m.extraArgs),
				Log:  c.controlPlane.LogFile(m.name),
			}
		},
		Ready: func(ctx context.Context, port int) error { return c.controlPlane.Probe(ctx, port, m.readyPath) },
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.children = append(c.children, child)
	c.mu.Unlock()
	go c.watch(child)
	c.say("%s is ready at https://127.0.0.1:%d", m.title, port)
	return nil
}

// admit gives a component its rights and frees its lease. Whoever held that
// died with the last run, as the folder's lock proves.
func (c *Cluster) admit(ctx context.Context, m component) error {
	if err := manifest.ApplyRBAC(ctx, c.controlPlane.AdminConfig(), m.rbac); err != nil {
		return err
	}
	err := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, m.name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Cluster) connectionArgs(m component) ([]string, error) {
	kubeconfig := c.folder.path(controlPlaneFolder, m.name+".kubeconfig")
	if err := c.controlPlane.WriteKubeconfig(kubeconfig, m.user); err != nil {
		return nil, err
	}
	args, err := c.controlPlane.ServingArgs(m.name)
	if err != nil {
		return nil, err
	}
	if m.name == coreManagerName {
		args = append(args, "--root-ca-file="+c.controlPlane.CAFile())
	}
	return append(args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig), nil
}
