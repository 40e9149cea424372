package dashboard

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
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
	reviews, watches, leaseReads atomic.Int32
	// broken makes requests fail if their path has it.
	broken atomic.Pointer[string]
	// answer replies in the API server's place, unless it returns nil.
	answer atomic.Pointer[func(*http.Request) *http.Response]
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
		if answer := b.answer.Load(); answer != nil {
			if response := (*answer)(r); response != nil {
				return response, nil
			}
		}
		if strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			b.reviews.Add(1)
		}
		if strings.Contains(r.URL.Path, "/leases/") {
			b.leaseReads.Add(1)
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

func reply(status int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}

func failure(status int, reason metav1.StatusReason) string {
	return fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q}`, status, reason)
}

// refuseToStream is the answer of an API server that has the feature WatchList off.
func refuseToStream() *http.Response {
	return reply(http.StatusUnprocessableEntity, io.NopCloser(strings.NewReader(failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid))))
}

// An API server that has restarted accepts the watch, and then ends it.
func TestACacheWhoseWatchHasEndedIsNotPassedOffAsCurrent(t *testing.T) {
	b := newBench(t)
	b.handler.gate = nil
	b.addNode("first")
	var relist atomic.Bool
	changes, server := io.Pipe()
	watching, resume := make(chan struct{}, 1), make(chan struct{})
	b.answer.Store(new(func(r *http.Request) *http.Response {
		switch query := r.URL.Query(); {
		case !strings.HasSuffix(r.URL.Path, "/nodes"):
		case relist.Load():
			select {
			case <-resume:
			case <-r.Context().Done():
			}
		case query.Has("sendInitialEvents"):
			return refuseToStream()
		case query.Has("watch"):
			watching <- struct{}{}
			return reply(http.StatusOK, changes)
		}
		return nil
	}))
	b.await("", http.StatusOK, "first")
	<-watching
	relist.Store(true)
	looptest.Must(fmt.Fprintf(server, `{"type":"ERROR","object":%s}`, failure(http.StatusGone, metav1.StatusReasonExpired)))(t)
	b.addNode("second")
	b.await("", http.StatusAccepted, "Reading the cluster")
	reads := b.leaseReads.Load()
	if w := b.ask(""); w.Code != http.StatusAccepted || b.leaseReads.Load() != reads {
		t.Errorf("asking again at once gives %d, and %d more reads of the lease", w.Code, b.leaseReads.Load()-reads)
	}
	b.broken.Store(new("/leases"))
	b.await("", http.StatusOK, `"stale":["Reading the lease: `)
	b.broken.Store(nil)
	close(resume)
	b.await("", http.StatusOK, "second")
}

func TestAnAPIServerThatStreamsNoListsIsNoFailure(t *testing.T) {
	b := newBench(t)
	b.handler.gate = nil
	b.addNode("first")
	listing, resume := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(listing) })
	b.answer.Store(new(func(r *http.Request) *http.Response {
		if r.URL.Query().Has("sendInitialEvents") {
			return refuseToStream()
		}
		if strings.HasSuffix(r.URL.Path, "/nodes") {
			announce()
			<-resume
		}
		return nil
	}))
	b.ask("")
	<-listing
	if w := b.ask(""); w.Code != http.StatusAccepted {
		t.Errorf("while the Nodes are listed, the answer is %d %s", w.Code, w.Body)
	}
	close(resume)
	b.await("", http.StatusOK, "first")
}

func TestNoVerbosityLogsAToken(t *testing.T) {
	b := newBench(t)
	b.letIn()
	token := b.newAccount("kim")
	var log strings.Builder
	ctx := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(10), textlogger.Output(&log))))
	b.Eventually("the token is admitted", func() error {
		b.clock.Step(verdictLifetime)
		return b.handler.gate.admit(ctx, token)
	})
	b.broken.Store(new("tokenreviews"))
	b.clock.Step(verdictLifetime)
	if err := b.handler.gate.admit(ctx, token); err == nil || !strings.Contains(log.String(), "out of order") {
		t.Errorf("a review that fails gives %v, and is not in the log", err)
	}
	// A binary body is logged in rows of 16 bytes.
	for piece := range slices.Chunk([]byte(token[:len(token)/8*8]), 8) {
		if strings.Contains(log.String(), string(piece)) {
			t.Fatalf("the log has %s, from the token", piece)
		}
	}
}

// No --tls-min-version or --tls-cipher-suites can then be stricter than the dashboard.
func TestOnlyTLS13IsServed(t *testing.T) {
	listener, unconnected := looptest.Must(net.Listen("tcp", "127.0.0.1:0"))(t), subject
	unconnected.Config = func(string) (*rest.Config, error) { return &rest.Config{Host: listener.Addr().String()}, nil }
	looptest.Must(0, Start(t.Context(), listener, unconnected, false))(t)
	for version, want := range map[uint16]bool{tls.VersionTLS12: false, tls.VersionTLS13: true} {
		connection, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{MaxVersion: version, InsecureSkipVerify: true})
		if err == nil {
			looptest.Must(0, connection.Close())(t)
		}
		if (err == nil) != want {
			t.Errorf("%s gives the error %v", tls.VersionName(version), err)
		}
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
