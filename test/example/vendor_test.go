package example_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

// twoProviders is a binary in which only the provider "ours" has a loop of its own. The loop
// stores its flag's value, and who it acts as, in a ConfigMap.
func twoProviders() *cobra.Command {
	var greeting string
	greeter := ccm.Controller{
		Name:  "greeter-controller",
		Rules: []rbacv1.PolicyRule{access.Rule("", "configmaps", "create")},
		Flags: func(fs *pflag.FlagSet) { fs.StringVar(&greeting, "greeting", "hello", "What the greeter says.") },
		Validate: func() error {
			if greeting == "" {
				return errors.New("--greeting is empty")
			}
			return nil
		},
		Setup: func(_ context.Context, loop *ccm.Loop) error {
			loop.OnStart(func(ctx context.Context) error {
				self, err := loop.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
				if err != nil {
					return err
				}
				_, err = loop.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, &v1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Name: "greeting"}, Data: map[string]string{greeting: self.Status.UserInfo.Username},
				}, metav1.CreateOptions{})
				return err
			})
			return nil
		},
	}
	return ccm.NewCommand(
		ccm.Provider{Name: "ours", New: local.New, Controllers: []ccm.Controller{greeter}},
		ccm.Provider{Name: "theirs", New: local.New})
}

func TestAVendorsLoopHasItsFlagsAndAccountAndOnlyItsOwnProvider(t *testing.T) {
	s := clt.New(t)
	greeter := func(p *looptest.Process) []loopstatus.Loop {
		return slices.DeleteFunc(looptest.Must(p.Loops())(t), func(l loopstatus.Loop) bool { return l.Name != "greeter-controller" })
	}
	p := s.Start(twoProviders, s.Args("*", "--cloud-provider=theirs", "--greeting=")...)
	s.Check(clt.Same(greeter(p), nil))
	p.Stop()

	p = s.Start(twoProviders, s.Args("greeter-controller", "--cloud-provider=theirs")...)
	loop := greeter(p)[0]
	s.Check(errors.Join(clt.Same(loop.State, loopstatus.Skipped), clt.Same(loop.Reason, "it belongs to the provider ours")))
	p.Stop()

	s.Start(twoProviders, s.Args("*", "--cloud-provider=OURS", "--greeting=hi")...)
	s.Eventually("the loop has greeted", func() error {
		stored, err := s.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(t.Context(), "greeting", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return clt.Same(stored.Data, map[string]string{"hi": "system:serviceaccount:kube-system:" + looptest.Prefix + "greeter-controller"})
	})
}

func TestTheOfflineCommandsKnowAVendorsLoop(t *testing.T) {
	const role = "name: tropopause:greeter-controller"
	for _, c := range []struct {
		args, phrase string
		printed      bool
	}{
		{"--help", "What the greeter says.", true},
		{"rbac --cloud-provider=ours", role, true},
		{"rbac", role, true},
		{"rbac --cloud-provider=theirs", role, false},
		{"rbac --cloud-provider=ours --controllers=*,-greeter-controller", role, false},
		{"check-config --cloud-provider=ours --greeting=", "--greeting is empty", true},
		{"check-config --cloud-provider=theirs --greeting=", "--greeting is empty", false},
	} {
		if out, code := execute(twoProviders(), c.args); strings.Contains(out, c.phrase) != c.printed || code != 0 && !c.printed {
			t.Errorf("%s exits %d, and should print %q: %t\n%s", c.args, code, c.phrase, c.printed, out)
		}
	}
}

func TestAVendorsLoopMayBeOffByDefaultAndNameItsAccount(t *testing.T) {
	for args, want := range map[string]bool{"rbac": false, "rbac --controllers=stamper": true} {
		if out, code := execute(new(stamper).command(), args+" --use-service-account-credentials --service-account-prefix="); code != 0 || strings.Contains(out, "name: stamps\n") != want {
			t.Errorf("%s exits %d, and should name the account: %t\n%s", args, code, want, out)
		}
	}
}

func TestAMistakeInAVendorsDeclarationIsNamedAtOnce(t *testing.T) {
	setup := func(context.Context, *ccm.Loop) error { return nil }
	with := func(controllers ...ccm.Controller) []ccm.Provider {
		return []ccm.Provider{{Name: "ours", New: local.New, Controllers: controllers}}
	}
	for phrase, providers := range map[string][]ccm.Provider{
		`a provider needs a Name`:                       append(with(), ccm.Provider{New: local.New}),
		`two providers are named "OURS"`:                append(with(), ccm.Provider{Name: "OURS", New: local.New}),
		`the controller "greeter" needs a Setup`:        with(ccm.Controller{Name: "greeter"}),
		`the controller "My Loop" needs a Name of`:      with(ccm.Controller{Name: "My Loop", Setup: setup}),
		`two controllers answer to "greeter"`:           with(ccm.Controller{Name: "greeter", Setup: setup}, ccm.Controller{Name: "greeter", Setup: setup}),
		`two controllers answer to "route": rename the`: with(ccm.Controller{Name: "our-routes", Aliases: []string{"route"}, Setup: setup}),
	} {
		for _, command := range []string{"rbac", "check-config"} {
			if out, code := execute(ccm.NewCommand(providers...), command+" --cloud-provider=ours"); code == 0 || !strings.Contains(out, phrase) {
				t.Errorf("%s exits %d, and should say %q:\n%.300s", command, code, phrase, out)
			}
		}
	}
}

func execute(cmd *cobra.Command, args string) (output string, code int) {
	var out strings.Builder
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	cmd.SetArgs(strings.Fields(args))
	code = ccm.Execute(cmd)
	return out.String(), code
}

// stamper is a loop that labels Nodes. A Node's name says how it is queued, or why it gets no label.
type stamper struct {
	loop   *ccm.Loop
	nodes  corelisters.NodeLister
	worker *ccm.Worker[string]
}

func (v *stamper) command() *cobra.Command {
	return ccm.NewCommand(ccm.Provider{Name: local.Name, New: local.New, Controllers: []ccm.Controller{{
		Name: "stamper-controller", Aliases: []string{"stamper"}, Account: "stamps", EventSource: "stamper", OffByDefault: true,
		Watches: []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:   []rbacv1.PolicyRule{access.Rule("", "nodes", "update"), access.Rule("", "configmaps", "list watch")},
		Setup:   v.setup,
	}, {
		Name:  "idle-controller",
		Setup: func(context.Context, *ccm.Loop) error { return ccm.Skip("there is nothing to do") },
	}}})
}

func (v *stamper) setup(ctx context.Context, loop *ccm.Loop) error {
	nodes := loop.Informers.Core().V1().Nodes()
	v.loop, v.nodes = loop, nodes.Lister()
	v.worker = ccm.NewWorker(loop, ccm.WorkerSpec[string]{Name: "stamper", MaxBackoff: time.Hour, Sync: v.sync})
	ccm.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
		if before == nil && after.Name != "ordered" && after.Name != "periodic" {
			v.worker.Add(after.Name)
		}
	})
	loop.Every(20*time.Millisecond, func() { v.worker.AddBackground("periodic") })

	// A ConfigMap stands for a custom resource, which needs a client and an informer of the vendor's own.
	client, err := kubernetes.NewForConfig(loop.Config)
	if err != nil {
		return err
	}
	orders := coreinformers.NewConfigMapInformer(client, metav1.NamespaceDefault, 0, nil)
	ccm.Watch(loop, orders, func(_, after *v1.ConfigMap) {
		if after != nil {
			v.worker.AddAfter(after.Name, time.Millisecond)
		}
	})
	go orders.RunWithContext(ctx)
	return nil
}

func (v *stamper) sync(ctx context.Context, name string) error {
	node, _ := v.nodes.Get(name)
	switch {
	case node == nil || node.Labels["stamped"] != "":
		return nil
	case name == "waiting":
		return ccm.Wait(time.Hour, "the ink is drying")
	case name == "stuck":
		return ccm.Warn(node, "StampFailed", ccm.Stuck(errors.New("there is no ink")))
	}
	node = node.DeepCopy()
	clt.WithLabel("stamped", "true")(node)
	node, err := v.loop.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	if err == nil {
		v.loop.Wrote(ctx, node)
		v.loop.Events.Event(node, v1.EventTypeNormal, "Stamped", "It has its stamp")
	}
	return err
}

func TestAVendorsWorkerGetsWhatABuiltInOneDoes(t *testing.T) {
	s := clt.New(t)
	for _, name := range []string{"ordered", "periodic", "waiting", "stuck"} {
		s.Register(name)
	}
	p := s.Start(new(stamper).command, s.Args("stamper,idle-controller")...)
	loops := func() map[string]loopstatus.Loop {
		byName := map[string]loopstatus.Loop{}
		for _, loop := range looptest.Must(p.Loops())(t) {
			byName[loop.Name] = loop
		}
		return byName
	}
	s.Check(clt.Same(loops()["idle-controller"].Reason, "there is nothing to do"))
	p.WaitUntilHeldBack("waiting", "the ink is drying")
	s.AssertEvent("stuck", "StampFailed", "there is no ink")
	s.WaitForMetric(p, `tropopause_syncs_total{controller="stamper-controller",queue="stamper",result="stuck"}`, 1)
	s.WaitForEvent("periodic", "Stamped")

	defer p.HoldWatch("nodes")()
	looptest.Must(s.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(t.Context(), &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ordered"}}, metav1.CreateOptions{}))(t)
	s.WaitForEvent("ordered", "Stamped")
	s.Eventually("the key waits for the cache to show its write", func() error { return clt.Same(loops()["stamper-controller"].Workers[0].AwaitingCache, 1) })
}
