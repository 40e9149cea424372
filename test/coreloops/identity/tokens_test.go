package identity

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/rootca"
	"github.com/tropopause/tropopause/internal/controllers/core/serviceaccounttoken"
	"github.com/tropopause/tropopause/internal/looptest"
)

// The root CA loop is declared first, so it is the one whose --root-ca-file is parsed.
var tokenLoop = looptest.Only(rootca.Controller, serviceaccounttoken.Controller)

func (s scene) tokenFlags(rootsFile string) []string {
	return []string{"--controllers=serviceaccount-token", "--service-account-private-key-file=" + s.ControlPlane.ServiceAccountKeyFile(), "--root-ca-file=" + rootsFile}
}

func account(name string, secrets ...string) string {
	var refs []string
	for _, secret := range secrets {
		refs = append(refs, "{name: "+secret+"}")
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: default, name: %s}, secrets: [%s]}`, name, strings.Join(refs, ", "))
}

// tokenOf takes further fields of the metadata.
func tokenOf(account, name string, metadata ...string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
		metadata: {namespace: default, name: %s, annotations: {kubernetes.io/service-account.name: %q}, %s}}`, name, account, strings.Join(metadata, ", "))
}

func (s scene) isFilled(name, account string, roots []byte) func() error {
	return func() error {
		data := s.secret("default", name).Data
		if string(data["namespace"]) != "default" || !slices.Equal(data["ca.crt"], roots) || len(data["token"]) == 0 {
			return fmt.Errorf("it has the namespace %q and the roots %q", data["namespace"], data["ca.crt"])
		}
		return s.authenticatesAs(s.withToken(string(data["token"])), "system:serviceaccount:default:"+account)
	}
}

func (s scene) lists(account, want string) func() error {
	return func() error {
		var names []string
		for _, ref := range looptest.Must(s.Client.CoreV1().ServiceAccounts("default").Get(s.t.Context(), account, metav1.GetOptions{}))(s.t).Secrets {
			names = append(names, ref.Name)
		}
		if got := strings.Join(names, " "); got != want {
			return fmt.Errorf("it lists %q", got)
		}
		return nil
	}
}

func TestATokenSecretLivesAsLongAsItsAccount(t *testing.T) {
	s := newScene(t)
	secrets, accounts := s.Client.CoreV1().Secrets("default"), s.Client.CoreV1().ServiceAccounts("default")
	p := s.Start(tokenLoop, s.tokenFlags(s.ControlPlane.CAFile())...)
	s.apply(account("robot", "listed", "another"), account("reborn"), tokenOf("robot", "kept"), tokenOf("robot", "listed"), tokenOf("reborn", "former"),
		strings.Replace(tokenOf("nobody", "opaque"), "kubernetes.io/service-account-token", "Opaque", 1), tokenOf("nobody", "stray"))
	s.Eventually("the API server accepts the token", s.isFilled("kept", "robot", s.Config.CAData))
	s.Eventually("another is filled in", s.isFilled("former", "reborn", s.Config.CAData))
	s.Eventually("one with no account goes", s.secretIsGone("default", "stray"))
	s.check(secrets.Delete(t.Context(), "listed", metav1.DeleteOptions{}))
	s.Eventually("the account no longer lists it", s.lists("robot", "another"))
	p = p.AssertAtRest(0)
	if i := slices.IndexFunc(p.Requests(), func(r looptest.Request) bool { return r.Verb == "get" }); i >= 0 {
		t.Errorf("a read at rest: %s", p.Requests()[i])
	}
	p.Stop()

	s.check(accounts.Delete(t.Context(), "reborn", metav1.DeleteOptions{}))
	s.apply(account("reborn"))
	token, next := s.secret("default", "kept").Data["token"], s.newAuthority()
	p = s.Start(tokenLoop, s.tokenFlags(next.CertFile)...)
	s.Eventually("a namesake inherits no Secret", s.secretIsGone("default", "former"))
	s.Eventually("new roots reach an old Secret", s.isFilled("kept", "robot", next.Cert))
	if !slices.Equal(token, s.secret("default", "kept").Data["token"]) {
		t.Error("a token in use was replaced")
	}
	s.apply(tokenOf("default/robot", "qualified"), strings.Replace(tokenOf("robot", "frozen"), "type:", "immutable: true, type:", 1))
	s.waitForLog(p, "give the bare name of an account")
	s.waitForLog(p, "default/frozen cannot be brought up to date")
	s.check(accounts.Delete(t.Context(), "robot", metav1.DeleteOptions{}))
	s.Eventually("a Secret goes with its account", s.secretIsGone("default", "kept"))
	s.secret("default", "opaque")
}

func TestNoTokenIsDeletedOrUnlistedOnDoubt(t *testing.T) {
	s := newScene(t)
	p := s.Start(tokenLoop, s.tokenFlags(s.ControlPlane.CAFile())...)
	defer p.HoldWatch("serviceaccounts")()
	// This is how a proxy answers that has lost its way to the API server.
	p.Intercept(refusing("serviceaccounts", http.StatusNotFound))
	s.apply(account("robot", "token"), tokenOf("robot", "token"))
	p.WaitUntilHeldBack("default/token", "reading service account default/robot")
	p.Intercept(nil)
	s.Eventually("an account that the cache lacks gets its token", s.isFilled("token", "robot", s.Config.CAData))

	p.Intercept(refusing("serviceaccounts", http.StatusInternalServerError))
	s.check(s.Client.CoreV1().Secrets("default").Delete(t.Context(), "token", metav1.DeleteOptions{}))
	s.apply(tokenOf("robot", "token"))
	p.Intercept(nil)
	s.Eventually("a new Secret of that name gets one", s.isFilled("token", "robot", s.Config.CAData))
	s.Eventually("nothing awaits a retry", func() error {
		for _, w := range looptest.Must(p.Loops())(t)[0].Workers {
			if w.Pending+len(w.Unsettled) > 0 {
				return fmt.Errorf("%+v", w)
			}
		}
		return nil
	})
	s.check(s.lists("robot", "token")())
}

func TestTokenFlagsAreCheckedAtTheStart(t *testing.T) {
	ca := scene{t: t}.newAuthority().CertFile
	const key = "--service-account-private-key-file="
	for want, args := range map[string][]string{
		`^--kubeconfig`: {key + keyFileOf(ca)},
		`^--service-account-private-key-file: .*ca.crt: it must hold an RSA key`: {key + ca},
		`^--service-account-private-key-file: .*ca.crt.old: no such file`:        {key + ca + ".old"},
		`^--concurrent-serviceaccount-token-syncs is 0`:                          {key + keyFileOf(ca), "--concurrent-serviceaccount-token-syncs=0"},
		`^--root-ca-file: .*there is no certificate`:                             {key + keyFileOf(ca), "--root-ca-file=" + writeFile(t, "roots", nil)},
	} {
		if got := startError(t, tokenLoop, append(args, "--controllers=serviceaccount-token")...); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%q gives %s, want %s", args, got, want)
		}
	}
}

func TestTokenSecretsSurviveAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.apply(account("robot"), tokenOf("robot", "token"), tokenOf("nobody", "stray"))
		return looptest.Scenario{Command: tokenLoop, Args: s.tokenFlags(s.ControlPlane.CAFile()), Done: func() error {
			return errors.Join(s.isFilled("token", "robot", s.Config.CAData)(), s.secretIsGone("default", "stray")())
		}}
	})
}
