package identity

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/tropopause/tropopause/internal/controllers/core/bootstrapsigner"
	"github.com/tropopause/tropopause/internal/controllers/core/tokencleaner"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	tokenSecret   = "0123456789abcdef"
	bothBootstrap = "--controllers=bootstrapsigner,tokencleaner"
)

var bootstrapLoops = looptest.Only(bootstrapsigner.Controller, tokencleaner.Controller)

func in(d time.Duration) string { return time.Now().Add(d).Format(time.RFC3339Nano) }

func bootstrapToken(id, expiration string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token, metadata: {namespace: kube-system, name: bootstrap-token-%s},
		stringData: {token-id: %[1]s, token-secret: %s, expiration: %q, usage-bootstrap-signing: "true", usage-bootstrap-authentication: "true"}}`,
		id, tokenSecret, expiration)
}

func clusterInfo(kubeconfig string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info}, data: {kubeconfig: ` + kubeconfig + `}}`
}

// isSignedBy checks each signature as kubeadm join does, and that there is no other.
func (s scene) isSignedBy(ids ...string) func() error {
	return func() error {
		data := looptest.Must(s.Client.CoreV1().ConfigMaps("kube-public").Get(s.t.Context(), "cluster-info", metav1.GetOptions{}))(s.t).Data
		right := len(data) == 1+len(ids)
		for _, id := range ids {
			right = right && jws.DetachedTokenIsValid(data["jws-kubeconfig-"+id], data["kubeconfig"], id, tokenSecret)
		}
		if !right {
			return fmt.Errorf("it holds %q", data)
		}
		return nil
	}
}

func TestSignaturesFollowTheTokensAndTheKubeconfig(t *testing.T) {
	s := newScene(t)
	s.AssertFitsBuiltInRole(bootstrapsigner.Controller())
	s.apply(bootstrapToken("second", in(time.Hour)), bootstrapToken("lapsed", in(-time.Hour)),
		strings.Replace(bootstrapToken("abroad", ""), "kube-system", "default", 1),
		strings.Replace(bootstrapToken("opaque", ""), "bootstrap.kubernetes.io/token", "Opaque", 1))
	p := s.Start(bootstrapLoops, "--controllers=bootstrapsigner")
	s.apply(clusterInfo("old"), bootstrapToken("always", ""))
	s.Eventually("it is signed", s.isSignedBy("second", "always"))
	s.apply(clusterInfo("new"))
	s.Eventually("it is signed again", s.isSignedBy("second", "always"))
	s.apply(bootstrapToken("second", in(time.Second)))
	s.Eventually("a signature ends with its token, with no cleaner", s.isSignedBy("always"))
	p = p.AssertAtRest(0)
	s.check(s.Client.CoreV1().Secrets("kube-system").Delete(t.Context(), "bootstrap-token-always", metav1.DeleteOptions{}))
	s.Eventually("the last signature goes", s.isSignedBy())

	s.apply(strings.Replace(clusterInfo("new"), "kind:", "immutable: true, kind:", 1), bootstrapToken("always", ""))
	s.waitForLog(p, "make it again without immutable")
}

func TestOnlyABootstrapTokenThatHasExpiredIsDeleted(t *testing.T) {
	s := newScene(t)
	s.AssertFitsBuiltInRole(tokencleaner.Controller())
	s.apply(bootstrapToken("always", ""), bootstrapToken("recent", in(time.Hour)), bootstrapToken("renews", in(-time.Hour)),
		strings.Replace(bootstrapToken("opaque", in(-time.Hour)), "bootstrap.kubernetes.io/token", "Opaque", 1))
	p := s.Launch(bootstrapLoops, refusing("secrets", http.StatusInternalServerError), bothBootstrap)
	p.WaitUntilReady()
	release := p.HoldWatch("secrets")
	s.apply(bootstrapToken("renews", in(time.Hour)))
	p.Intercept(nil)
	p.WaitUntilHeldBack("bootstrap-token-renews", "the ResourceVersion in the precondition")
	release()

	s.apply(bootstrapToken("moment", in(500*time.Millisecond)))
	s.Eventually("a token goes when it expires", s.secretIsGone("kube-system", "bootstrap-token-moment"))
	p = p.AssertAtRest(0)
	s.apply(bootstrapToken("broken", "private words"))
	s.waitForLog(p, "kube-system/bootstrap-token-broken does not work: write its expiration as a time")
	if strings.Contains(p.Logs(), "private") {
		t.Error("the log repeats part of a Secret")
	}
	for _, id := range []string{"always", "recent", "renews", "opaque", "broken"} {
		s.secret("kube-system", "bootstrap-token-"+id)
	}
}

func TestBootstrapTokensSurviveAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.apply(clusterInfo("text"), bootstrapToken("always", ""), bootstrapToken("lapsed", in(-time.Hour)))
		return looptest.Scenario{Command: bootstrapLoops, Args: []string{bothBootstrap}, Done: func() error {
			return errors.Join(s.isSignedBy("always")(), s.secretIsGone("kube-system", "bootstrap-token-lapsed")())
		}}
	})
}
