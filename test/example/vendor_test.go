package example_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		var out strings.Builder
		cmd := twoProviders()
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		cmd.SetArgs(strings.Fields(c.args))
		if code := ccm.Execute(cmd); strings.Contains(out.String(), c.phrase) != c.printed || code != 0 && !c.printed {
			t.Errorf("%s exits %d, and should print %q: %t\n%s", c.args, code, c.phrase, c.printed, &out)
		}
	}
}
