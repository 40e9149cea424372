package namespace

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func settlingIn(d time.Duration) looptest.Command {
	return looptest.Only(func() manager.Controller { return declare(d) })
}

// scene is a namespace under test. Each has a name of its own, because the API
// server's admission remembers namespaces for a while.
type scene struct {
	*looptest.Env
	t    *testing.T
	name string
}

func newScene(t *testing.T, env *looptest.Env) *scene {
	t.Helper()
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	return &scene{env, t, looptest.Must(env.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))(t).Name}
}

// apply takes documents in which $NS stands for the namespace.
func (s *scene) apply(documents ...string) {
	s.t.Helper()
	text := strings.ReplaceAll(strings.Join(documents, "\n---\n"), "$NS", s.name)
	s.Eventually("the objects are accepted", func() error { return manifest.Apply(s.t.Context(), s.Config, []byte(text)) })
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) delete() {
	s.t.Helper()
	s.must(s.Client.CoreV1().Namespaces().Delete(s.t.Context(), s.name, metav1.DeleteOptions{}))
}

func (s *scene) get() (*v1.Namespace, error) {
	return s.Client.CoreV1().Namespaces().Get(s.t.Context(), s.name, metav1.GetOptions{})
}

func (s *scene) isGone() error {
	namespace, err := s.get()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("it has %+v", namespace.Status))
}

func (s *scene) waitForCondition(conditionType v1.NamespaceConditionType, status v1.ConditionStatus, words string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s is %s with %q", conditionType, status, words), func() error {
		conditions := looptest.Must(s.get())(s.t).Status.Conditions
		if !slices.ContainsFunc(conditions, func(c v1.NamespaceCondition) bool {
			return c.Type == conditionType && c.Status == status && strings.Contains(c.Message, words)
		}) {
			return fmt.Errorf("it has %+v", conditions)
		}
		return nil
	})
}

func (s *scene) wantConfigMaps(want int) error {
	list, err := s.Client.CoreV1().ConfigMaps(s.name).List(s.t.Context(), metav1.ListOptions{})
	if err == nil && len(list.Items) != want {
		err = fmt.Errorf("there are %d ConfigMaps, want %d", len(list.Items), want)
	}
	return err
}

const (
	configMap     = `{apiVersion: v1, kind: ConfigMap, metadata: {name: plain, namespace: $NS}}`
	heldConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: $NS, finalizers: [example.com/hold]}}`
	runningPod    = `{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: $NS}, spec: {nodeName: node, containers: [{name: c, image: i}]}}`
	widget        = `{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: $NS}}`
	widgetKind    = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {
  group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
)

// brokenAPI is served by a Service that does not exist.
func brokenAPI(group string) string {
	return fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.%s}, spec: {group: %[1]s, version: v1,
  groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true, service: {namespace: default, name: missing}}}`, group)
}

func TestPodsGoFirstAndConditionsNameWhatIsLeft(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	bystander := newScene(t, s.Env)
	bystander.apply(configMap)
	p := s.Start(settlingIn(0))
	s.apply(widgetKind)
	s.apply(widget, runningPod, configMap, heldConfigMap)
	s.delete()

	s.waitForCondition(v1.NamespaceContentRemaining, v1.ConditionTrue, "pods. has 1 resource instances")
	s.must(s.wantConfigMaps(2))
	p = p.AssertAtRest(1)
	s.must(s.Client.CoreV1().Pods(s.name).Delete(t.Context(), "web", *metav1.NewDeleteOptions(0)))

	s.waitForCondition(v1.NamespaceContentRemaining, v1.ConditionTrue, "remaining: configmaps. has 1 resource instances")
	s.waitForCondition(v1.NamespaceFinalizersRemaining, v1.ConditionTrue, "example.com/hold in 1 resource instances")
	if !slices.ContainsFunc(p.Writes(), func(r looptest.Request) bool { return r.Resource == "widgets" }) {
		t.Errorf("the custom resource was left: %v", p.Writes())
	}
	p.AssertAtRest(1)
	looptest.Must(s.Client.CoreV1().ConfigMaps(s.name).Patch(t.Context(), "held", types.MergePatchType,
		[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))(t)
	s.Eventually("the namespace is gone", s.isGone)
	s.must(bystander.wantConfigMaps(1))
}

func TestContentGoesAtOnceButFinalizingWaits(t *testing.T) {
	s := newScene(t, looptest.New(t))
	for i := range kinds.PageSize + 1 {
		object := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}}
		looptest.Must(s.Client.CoreV1().ConfigMaps(s.name).Create(t.Context(), object, metav1.CreateOptions{}))(t)
	}
	s.delete()
	p := s.Start(settlingIn(time.Hour))
	s.waitForCondition(v1.NamespaceContentRemaining, v1.ConditionFalse, "")
	p.Settle()
	s.must(s.wantConfigMaps(0))
	looptest.Must(s.get())(t)
}

func TestAPassThatBeganTooEarlyIsNotTheLast(t *testing.T) {
	const settle = 2 * time.Second
	s := newScene(t, looptest.New(t))
	p := s.Start(settlingIn(settle))
	var lastBegan atomic.Pointer[time.Time]
	deleted := time.Now()
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "list" && r.Resource == "pods" {
			lastBegan.Store(new(time.Now()))
			<-time.After(time.Until(deleted.Add(settle + settle/4))) // A slow server.
		}
		return 0
	})
	s.delete()
	s.Eventually("the namespace is gone", s.isGone)
	if began := lastBegan.Load().Sub(deleted); began < settle {
		t.Errorf("the last pass began %s after the deletion", began)
	}
}

func TestAnUnavailableAPIIsNamedAndHoldsOnlyTheEnd(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.apply(configMap, brokenAPI("stores.example.com"), brokenAPI("metrics.k8s.io"))
	s.Eventually("discovery knows of both", func() error {
		if _, err := s.Client.Discovery().ServerPreferredResources(); strings.Count(fmt.Sprint(err), "stale") != 2 {
			return fmt.Errorf("its error is %w", err)
		}
		return nil
	})
	s.delete()
	s.Start(settlingIn(0))
	s.waitForCondition(v1.NamespaceDeletionDiscoveryFailure, v1.ConditionTrue, "1 failing: stores.example.com/v1")
	s.must(s.wantConfigMaps(0))
	s.must(s.Client.Discovery().RESTClient().Delete().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices/v1.stores.example.com").Do(t.Context()).Error())
	s.Eventually("the namespace is gone", s.isGone)
}

func TestNoFailureIsReadAsEmpty(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.apply(configMap, `{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}}`)
	p := s.Start(settlingIn(0))
	refuse := func(verb, resource string, status int) {
		p.Intercept(func(r looptest.Request) int {
			if r.Verb == verb && r.Resource == resource {
				return status
			}
			return 0
		})
	}
	refuse("get", "", http.StatusNotFound)
	s.delete()
	s.waitForCondition(v1.NamespaceDeletionDiscoveryFailure, v1.ConditionTrue, "discovering APIs")
	refuse("list", "pods", http.StatusServiceUnavailable)
	s.waitForCondition(v1.NamespaceDeletionContentFailure, v1.ConditionTrue, "pods: ")
	s.must(s.wantConfigMaps(1))
	refuse("list", "secrets", http.StatusNotFound)
	s.waitForCondition(v1.NamespaceDeletionContentFailure, v1.ConditionTrue, "secrets: ")
	s.must(s.wantConfigMaps(0))
	refuse("delete", "secrets", http.StatusBadRequest)
	s.waitForCondition(v1.NamespaceDeletionContentFailure, v1.ConditionTrue, "secrets: deleting s: ")
	p.Intercept(nil)
	s.Eventually("the namespace is gone", s.isGone)
}

// replace does what an impatient administrator does: forces the namespace out and
// applies the same manifests again.
func (s *scene) replace(ctx context.Context) error {
	namespace, err := s.get()
	if err != nil {
		return err
	}
	namespace.Spec.Finalizers = nil
	core := s.Client.CoreV1()
	_, finalizeErr := core.Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
	deleteErr := core.ConfigMaps(s.name).Delete(ctx, "plain", metav1.DeleteOptions{})
	_, namespaceErr := core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}, metav1.CreateOptions{})
	return errors.Join(finalizeErr, deleteErr, namespaceErr)
}

func TestANamesakeCreatedMidPassLosesNothing(t *testing.T) {
	for _, verb := range []string{"list", "delete"} {
		t.Run("before the "+verb, func(t *testing.T) {
			s := newScene(t, looptest.New(t))
			s.apply(configMap)
			s.delete()
			reached, resume := make(chan struct{}), make(chan struct{})
			pause := sync.OnceFunc(func() {
				close(reached)
				select {
				case <-resume:
				case <-t.Context().Done():
				}
			})
			p := s.Launch(settlingIn(0), func(r looptest.Request) int {
				if r.Verb == verb && r.Resource == "configmaps" && r.Namespace == s.name {
					pause()
				}
				return 0
			})
			<-reached
			s.must(s.replace(t.Context()))
			s.apply(configMap)
			close(resume)
			p.Settle()
			s.must(s.wantConfigMaps(1))
			if namespace := looptest.Must(s.get())(t); len(namespace.Spec.Finalizers) != 1 || len(namespace.Status.Conditions) > 0 {
				t.Errorf("the new namespace was touched: %+v", namespace)
			}
		})
	}
}

func TestOthersFinalizersAreKept(t *testing.T) {
	s := newScene(t, looptest.New(t))
	namespace := looptest.Must(s.get())(t)
	namespace.Spec.Finalizers = append(namespace.Spec.Finalizers, "example.com/theirs")
	looptest.Must(s.Client.CoreV1().Namespaces().Finalize(t.Context(), namespace, metav1.UpdateOptions{}))(t)
	s.delete()
	p := s.Start(settlingIn(0))
	s.Eventually("only theirs is left", func() error {
		if left := looptest.Must(s.get())(t).Spec.Finalizers; !slices.Equal(left, []v1.FinalizerName{"example.com/theirs"}) {
			return fmt.Errorf("it has %q", left)
		}
		return nil
	})
	p.AssertAtRest(0)
}

func TestDeletionSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.apply(configMap)
		s.delete()
		return looptest.Scenario{Command: settlingIn(0), Done: func() error { return errors.Join(s.isGone(), s.wantConfigMaps(0)) }}
	})
}
