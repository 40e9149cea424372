package realnode

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/customise"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/socketcall"
)

func (c Config) stepSocket() string { return c.Door + ".steps" }

// Step has a node that Run is powering on take one step of its boot: containerd, the
// kubelet or a hook. The caller orders them, as a control plane has steps outside the node.
func (c Config) Step(ctx context.Context, step shape.Step) error {
	for {
		_, err := socketcall.Call[struct{}](ctx, c.stepSocket(), step, io.Discard)
		// A node that dies under a step says why through Run, which ends ctx.
		if errors.Is(err, socketcall.ErrNoAnswer) {
			<-ctx.Done()
		} else if !errors.Is(err, socketcall.ErrNobody) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// serveSteps returns when a service cannot be kept running. Otherwise a node ends by losing power.
func (m machine) serveSteps(powered context.Context) error {
	running, fail := context.WithCancelCause(powered)
	defer fail(nil)
	start := func(name, path string, args ...string) {
		command := process.Command{Name: name, Path: path, Args: args, Log: m.logFile(name), Grace: time.Second}
		go func() { fail(restarts{pause: time.Second, settled: 30 * time.Second, limit: 5}.run(running, command)) }()
	}
	_, err := socketcall.Serve(powered, m.stepSocket(), func(ctx context.Context, step shape.Step, _ io.Writer) (done struct{}, err error) {
		switch step.Name {
		case shape.Containerd:
			start("containerd", m.Programs.Containerd, "--config="+containerdConfig)
			return done, m.importImages(ctx)
		case shape.Kubelet:
			start("kube-proxy", m.Programs.KubeProxy, "--config="+kubeProxyConfig)
			if m.Programs.NodePlugin != "" {
				start("volume-node-plugin", m.Programs.NodePlugin, "--driver="+m.Cloud.CSIDriver, "--node-name="+m.Name)
			}
			// With no --node-ip, the node has no address but what the cloud manager finds.
			args := []string{"--config=" + kubeletConfig, "--kubeconfig=" + kubernetesFile(KubeletKubeconfig), "--cloud-provider=external"}
			if _, joins := m.Files[BootstrapKubeconfig]; joins {
				args = append(args, "--bootstrap-kubeconfig="+kubernetesFile(BootstrapKubeconfig), "--rotate-certificates")
			}
			start("kubelet", m.Programs.Kubelet, append(args, m.KubeletArgs...)...)
			return done, nil
		}
		welcome := m.welcome()
		return done, customise.RunHook(ctx, step, customise.Place{Root: "/", LogDir: m.LogDir, Env: slices.Concat(welcome.Env, m.HookEnv), Path: welcome.Path})
	})
	if err != nil {
		return err
	}
	if <-running.Done(); powered.Err() != nil {
		return nil
	}
	return context.Cause(running)
}
