package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tropopause/tropopause/internal/looptest"
)

// bench is a handler with the rights of Rules, on a real API server and a fake clock.
type bench struct {
	*looptest.Env
	t       *testing.T
	handler *handler
	clock   *clocktesting.FakeClock
	// reviews counts token reviews, and watches those that are open.
	reviews, watches atomic.Int32
	// broken makes requests fail if their path has it.
	broken atomic.Pointer[string]
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newBench(t *testing.T) *bench {
	b := &bench{Env: looptest.New(t), t: t, clock: clocktesting.NewFakeClock(time.Now())}
	b.Install(Account, Rules()...)
	config := looptest.Must(b.ControlPlane.Config("system:serviceaccount:kube-system:" + Account))(t)
	config.Wrap(b.tap)
	client, elected := looptest.Must(kubernetes.NewForConfig(config))(t), subject
	elected.Lease = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "lease"}
	b.handler = &handler{observer: newObserver(t.Context(), client, elected, b.clock), gate: newGate(client, b.clock)}
	return b
}

func (b *bench) tap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if part := b.broken.Load(); part != nil && strings.Contains(r.URL.Path, *part) {
			return nil, errors.New("out of order")
		}
		if strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			b.reviews.Add(1)
		}
		if r.URL.Query().Has("watch") {
			b.watches.Add(1)
			go func() { <-r.Context().Done(); b.watches.Add(-1) }()
		}
		return next.RoundTrip(r)
	})
}

// request takes headers as names and values in turn.
func (b *bench) request(method, target string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(b.t.Context(), method, target, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	b.handler.ServeHTTP(w, r)
	return w
}

func (b *bench) ask(token string) *httptest.ResponseRecorder {
	return b.request(http.MethodGet, "/snapshot", TokenHeader, token)
}

// await lets time pass until the answer has a status and a phrase.
func (b *bench) await(token string, status int, phrase string) (w *httptest.ResponseRecorder) {
	b.t.Helper()
	b.Eventually("the answer is as expected", func() error {
		b.clock.Step(verdictLifetime)
		if w = b.ask(token); w.Code != status || !strings.Contains(w.Body.String(), phrase) {
			return fmt.Errorf("%d %s", w.Code, w.Body)
		}
		return nil
	})
	return w
}

func (b *bench) newAccount(name string) (token string) {
	accounts := b.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault)
	looptest.Must(accounts.Create(b.t.Context(), &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(b.t)
	return looptest.Must(accounts.CreateToken(b.t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(b.t).Status.Token
}

// letIn allows the accounts of the default namespace, as a group.
func (b *bench) letIn() {
	meta, rbac := metav1.ObjectMeta{Name: "viewers"}, b.Client.RbacV1()
	looptest.Must(rbac.ClusterRoles().Create(b.t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{ViewPath}, Verbs: []string{"get"}}},
	}, metav1.CreateOptions{}))(b.t)
	looptest.Must(rbac.ClusterRoleBindings().Create(b.t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:default"}},
	}, metav1.CreateOptions{}))(b.t)
}

func (b *bench) addNode(name string) {
	node := aNode(0, yes, no)
	node.ObjectMeta = metav1.ObjectMeta{Name: name}
	looptest.Must(b.Client.CoreV1().Nodes().Create(b.t.Context(), node, metav1.CreateOptions{}))(b.t)
}

func TestTheAPIServerDecidesWhoMayLook(t *testing.T) {
	b := newBench(t)
	b.addNode("private")
	token := b.newAccount("kim")
	b.await("", http.StatusUnauthorized, "needs a token")
	b.await("nonsense", http.StatusUnauthorized, "does not accept")
	b.await(strings.Repeat("a", maxTokenBytes+1), http.StatusUnauthorized, "over 16 KiB")
	b.await(token, http.StatusForbidden, "system:serviceaccount:default:kim may not view")
	if n := b.watches.Load(); n != 0 {
		t.Errorf("strangers have started %d watches", n)
	}

	b.letIn()
	tag := b.await(token, http.StatusOK, "private").Header().Get("ETag")
	for way, w := range map[string]*httptest.ResponseRecorder{
		"a query":       b.request(http.MethodGet, "/snapshot?token="+token),
		"a cookie":      b.request(http.MethodGet, "/snapshot", "Cookie", "token="+token),
		"only the ETag": b.request(http.MethodGet, "/snapshot", "If-None-Match", tag),
	} {
		if w.Code != http.StatusUnauthorized {
			t.Errorf("%s gets %d", way, w.Code)
		}
	}

	b.broken.Store(new("subjectaccessreviews"))
	b.await(token, http.StatusServiceUnavailable, "could not review")
	b.broken.Store(nil)
	b.await(token, http.StatusOK, "private")
	looptest.Must(0, b.Client.RbacV1().ClusterRoleBindings().Delete(t.Context(), "viewers", metav1.DeleteOptions{}))(t)
	b.await(token, http.StatusForbidden, "may not view")
}

func TestReviewsAreCachedAndBadTokensShutOutNoViewer(t *testing.T) {
	b := newBench(t)
	b.letIn()
	token := b.newAccount("kim")
	b.await(token, http.StatusOK, "")
	b.clock.Step(verdictLifetime)
	b.reviews.Store(0)
	limited := 0
	for i := range 3 * newTokenBurst {
		if b.ask(fmt.Sprint("wrong-", i/2)).Code == http.StatusTooManyRequests {
			limited++
		}
	}
	for range 5 {
		if w := b.ask(token); w.Code != http.StatusOK {
			t.Fatalf("the viewer gets %d %s", w.Code, w.Body)
		}
	}
	if reviews := b.reviews.Load(); reviews != newTokenBurst+1 || limited != newTokenBurst {
		t.Errorf("there were %d reviews, and %d requests were put off", reviews, limited)
	}
}

func TestTheClusterIsWatchedOnlyWhileSomeoneLooks(t *testing.T) {
	b := newBench(t)
	b.handler.gate = nil
	b.addNode("first")
	b.await("", http.StatusOK, "first")
	b.addNode("second")
	tag := b.await("", http.StatusOK, "second").Header().Get("ETag")
	b.clock.Step(snapshotLifetime)
	if w := b.request(http.MethodGet, "/snapshot", "If-None-Match", tag); w.Code != http.StatusNotModified || b.watches.Load() == 0 {
		t.Errorf("an unchanged cluster gives %d, with %d watches", w.Code, b.watches.Load())
	}

	b.clock.Step(idleTimeout)
	b.Eventually("the watches end", func() error {
		if n := b.watches.Load(); n != 0 {
			return fmt.Errorf("%d are open", n)
		}
		return nil
	})
	if again := b.await("", http.StatusOK, "second").Header().Get("ETag"); again != tag {
		t.Errorf("new caches give the tag %s, and the old ones gave %s", again, tag)
	}
	looptest.Must(0, b.Client.CoreV1().Nodes().Delete(t.Context(), "first", metav1.DeleteOptions{}))(t)
	b.await("", http.StatusOK, `"nodes":[{"level":"ok","label":"Ready","name":"second"`)
}

func TestAPartialOrOldViewSaysSo(t *testing.T) {
	b := newBench(t)
	b.handler.gate = nil
	b.broken.Store(new("/nodes"))
	b.await("", http.StatusServiceUnavailable, "Reading nodes: ")
	b.broken.Store(new("/leases"))
	var s snapshot
	looptest.Must(0, json.Unmarshal(b.await("", http.StatusOK, `"stale":["Reading the lease: `).Body.Bytes(), &s))(t)
	if len(s.Problems) > 0 {
		t.Errorf("a lease that cannot be read gives the problems %+v", s.Problems)
	}
	b.broken.Store(nil)
	if body := b.await("", http.StatusOK, "Nobody holds the lease").Body.String(); strings.Contains(body, "stale") {
		t.Errorf("it is still stale: %s", body)
	}
}

func TestEveryAnswerHasThePolicyAndNoneRedirects(t *testing.T) {
	b := &bench{t: t, handler: &handler{gate: newGate(nil, nil)}}
	for request, want := range map[string]string{
		"GET /":                     "200 text/html",
		"GET /main.js":              "200 text/javascript",
		"GET /snapshot":             "401 application/json",
		"GET /snapshot/":            "404 application/json",
		"GET /tsconfig.json":        "404 application/json",
		"GET /../page/main.js":      "404 application/json",
		"POST /snapshot":            "405 application/json",
		"OPTIONS /snapshot":         "405 application/json",
		"GET //elsewhere/index.htm": "404 application/json",
	} {
		method, target, _ := strings.Cut(request, " ")
		w := b.request(method, target)
		if got := fmt.Sprint(w.Code, " ", w.Header().Get("Content-Type")); !strings.HasPrefix(got, want) {
			t.Errorf("%s gets %s, want %s", request, got, want)
		}
		if policy := w.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", request, policy)
		}
	}
}
