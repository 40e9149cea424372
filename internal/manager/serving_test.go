package manager_test

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

func TestHealthIsOpenAndAllElseNeedsTheAPIServersLeave(t *testing.T) {
	env := looptest.New(t)
	delegate := filepath.Join(t.TempDir(), "kubeconfig")
	if err := env.ControlPlane.WriteKubeconfig(delegate, "system:serviceaccount:kube-system:test-manager"); err != nil {
		t.Fatal(err)
	}
	p := env.Start(looptest.Only(labeller("red")), "--authentication-kubeconfig="+delegate, "--authorization-kubeconfig="+delegate,
		"--authentication-skip-lookup=false", "--client-ca-file=")
	badToken := rest.AnonymousClientConfig(env.Config)
	badToken.BearerToken = "nonsense"
	for who, c := range map[string]struct {
		config                   *rest.Config
		health, metrics, configz int
	}{
		"anonymous":   {rest.AnonymousClientConfig(env.Config), 200, 403, 403},
		"a bad token": {badToken, 401, 401, 401},
		"a monitor":   {looptest.Must(env.ControlPlane.Config("prometheus", "system:monitoring"))(t), 200, 200, 403},
	} {
		client := looptest.Must(rest.HTTPClientFor(c.config))(t)
		for path, want := range map[string]int{
			"/healthz": c.health, "/livez": c.health, "/readyz": c.health, "/livez/red-controller": c.health, "/metrics": c.metrics, "/configz": c.configz, "/debug/loops": c.configz,
		} {
			resp, err := client.Get(p.URL + path)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
			if resp.StatusCode != want {
				t.Errorf("%s gets %s from %s, want %s", who, resp.Status, path, http.StatusText(want))
			}
		}
	}
}

func TestPagesDescribeTheRunningLoops(t *testing.T) {
	env := looptest.New(t)
	p := env.Start(looptest.Only(labeller("red"), labeller("off"), func() manager.Controller {
		return manager.Controller{
			Name:  "inapplicable",
			Flags: func(fs *pflag.FlagSet) { fs.String("vendor-token", "", ""); fs.String("vendor-url", "", "") },
			Setup: func(context.Context, *manager.Loop) error { return manager.Skip("there is nothing to do") },
		}
	}), "--controllers=*,-off", "--leader-elect", "--vendor-token=a:b@hunter2", "--vendor-url=https://me:hunter2@127.0.0.1")
	for path, want := range map[string]string{
		"/healthz?verbose":                      "[+]leaderElection ok\n[+]startup ok\n[+]red-controller ok\nhealthz check passed\n",
		"/readyz/startup":                       "ok",
		"/healthz/red-controller":               "ok",
		"/livez?verbose&exclude=red-controller": "[+]red-controller excluded: ok",
		"/metrics":                              `running_managed_controllers{manager="manager",name="red"} 1`,
		"/metrics?leader":                       `leader_election_master_status{name="manager"} 1`,
		"/metrics?queue":                        `workqueue_depth{name="red"}`,
		"/configz":                              `"controllers": "[*,-off]"`,
		"/debug/loops":                          "there is nothing to do",
	} {
		if page := looptest.Must(p.Get(path))(t); !strings.Contains(page, want) || strings.Contains(page, "hunter2") {
			t.Errorf("%s should have %q and no secret:\n%.2000s", path, want, page)
		}
	}
	if _, err := p.Get("/healthz/off-controller"); err == nil {
		t.Error("a loop that is off has a check")
	}
	if !strings.Contains(p.Logs(), `"Controller skipped" controller="inapplicable" reason="there is nothing to do"`) {
		t.Errorf("the skip is not logged:\n%s", p.Logs())
	}
}

func TestLivenessFailsOnlyForWorkThatIgnoresItsDeadline(t *testing.T) {
	env := looptest.New(t)
	unblock := make(chan struct{})
	step := func(name string, block func(context.Context)) func() manager.Controller {
		return onConfigMaps(name, manager.WorkerSpec[string]{MaxBackoff: 100 * time.Millisecond}, func(ctx context.Context, _ *manager.Loop, _ *v1.ConfigMap) error {
			return manager.Step(ctx, "CallTheCloud", 500*time.Millisecond, func(ctx context.Context) error {
				block(ctx)
				return ctx.Err()
			})
		})
	}
	p := env.Start(looptest.Only(step("deaf", func(context.Context) { <-unblock }), step("patient", func(ctx context.Context) { <-ctx.Done() })))
	createConfigMap(t, env, "a")
	env.Eventually("liveness fails", notLive(p, "[-]deaf-controller failed: a worker of queue deaf has been in CallTheCloud", "[+]patient-controller ok"))
	close(unblock)
	env.Eventually("liveness returns", func() error {
		_, err := p.Get("/livez")
		return err
	})
}
