package resourcequota

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func withGrace(d time.Duration) looptest.Command {
	return looptest.Only(func() manager.Controller { return declare(d) })
}

// scene has a namespace of its own, because admission remembers quotas for a while.
type scene struct {
	*looptest.Env
	t         *testing.T
	namespace string
}

func newScene(t *testing.T, env *looptest.Env) *scene {
	t.Helper()
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	return &scene{env, t, looptest.Must(env.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))(t).Name}
}

// apply takes documents in which $NS stands for the namespace.
func (s *scene) apply(documents ...string) {
	s.t.Helper()
	for _, document := range documents {
		text := strings.ReplaceAll(document, "$NS", s.namespace)
		s.Eventually(text+" is accepted", func() error { return manifest.Apply(s.t.Context(), s.Config, []byte(text)) })
	}
}

func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: $NS}, %s}`, apiVersion, kind, name, rest)
}

func quotaOf(name, spec string) string {
	return object("v1", "ResourceQuota", name, "spec: {"+spec+"}")
}

func podOf(name, spec string) string { return object("v1", "Pod", name, "spec: {"+spec+"}") }

const (
	plain      = `containers: [{name: c, image: i}]`
	widgetKind = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {
  group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
)

// amounts reads "cpu=1 memory=2Gi".
func amounts(text string) v1.ResourceList {
	list := v1.ResourceList{}
	for field := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(field, "=")
		list[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

func describe(list v1.ResourceList) map[v1.ResourceName]string {
	text := map[v1.ResourceName]string{}
	for name, amount := range list {
		text[name] = amount.String()
	}
	return text
}

func (s *scene) quota(name string) *v1.ResourceQuota {
	return looptest.Must(s.Client.CoreV1().ResourceQuotas(s.namespace).Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s *scene) uses(name, want string) error {
	if q := s.quota(name); !quota.Equals(q.Status.Used, amounts(want)) || !quota.Equals(q.Status.Hard, q.Spec.Hard) {
		return fmt.Errorf("it uses %v of %v", describe(q.Status.Used), describe(q.Status.Hard))
	}
	return nil
}

func (s *scene) waitForUse(name, want string) {
	s.t.Helper()
	s.Eventually(name+" uses "+want, func() error { return s.uses(name, want) })
}

func (s *scene) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

// chargeInVain has admission charge for a pod that is then refused, since its name is taken.
func (s *scene) chargeInVain(taken, quotaName string) {
	s.t.Helper()
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: taken}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "c", Image: "i"}}}}
	before := s.quota(quotaName).ResourceVersion
	_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.t.Context(), pod, metav1.CreateOptions{})
	if err == nil || s.quota(quotaName).ResourceVersion == before {
		s.t.Fatalf("the create was to be charged and refused, and gave %v", err)
	}
}
