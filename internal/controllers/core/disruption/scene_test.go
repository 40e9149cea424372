package disruption

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

type scene struct {
	*vt.Cluster
	budgets     vt.Kind[*policyv1.PodDisruptionBudget]
	deployments vt.Kind[*appsv1.Deployment]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	return scene{
		vt.In(t, env), vt.KindOf(t, env.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)),
		vt.KindOf(t, env.Client.AppsV1().Deployments(metav1.NamespaceDefault)),
	}
}

// create makes any object, once its kind is served, and returns a controller's reference to it.
func (s scene) create(apiVersion, kind, name, spec string, owners ...metav1.OwnerReference) metav1.OwnerReference {
	s.T.Helper()
	object := &unstructured.Unstructured{}
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, strings.ReplaceAll(spec, "\t", " "))
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		s.T.Fatal(err)
	}
	object.SetOwnerReferences(owners)
	namespace := metav1.NamespaceDefault
	if kind == "CustomResourceDefinition" {
		namespace = metav1.NamespaceNone
	}
	resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(kind) + "s")
	client := looptest.Must(dynamic.NewForConfig(s.Config))(s.T).Resource(resource).Namespace(namespace)
	var stored *unstructured.Unstructured
	s.Eventually(name+" is created", func() (err error) {
		stored, err = client.Create(s.T.Context(), object, metav1.CreateOptions{})
		return err
	})
	return *metav1.NewControllerRef(stored, schema.FromAPIVersionAndKind(apiVersion, kind))
}

// workload makes a built-in owner of the app's pods.
func (s scene) workload(kind, name, app string, replicas int, owners ...metav1.OwnerReference) metav1.OwnerReference {
	s.T.Helper()
	apiVersion, selector := "apps/v1", "matchLabels: {app: "+app+"}"
	if kind == "ReplicationController" {
		apiVersion, selector = "v1", "app: "+app
	}
	return s.create(apiVersion, kind, name, fmt.Sprintf(`replicas: %d, selector: {%s},
		template: {metadata: {labels: {app: %s}}, spec: {containers: [{name: main, image: none}]}}`, replicas, selector, app), owners...)
}

// addPod makes a ready pod of the app that its name begins with.
func (s scene) addPod(name, node string, owners ...metav1.OwnerReference) {
	s.T.Helper()
	pod := vt.Pod(name, node)
	app, _, _ := strings.Cut(name, "-")
	pod.Labels, pod.OwnerReferences = map[string]string{"app": app}, owners
	s.Pods.Create(pod)
	s.Pods.EditStatus(name, func(pod *v1.Pod) {
		pod.Status.Phase, pod.Status.Conditions = v1.PodRunning, []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
	})
}

func (s scene) giveNotice(name, reason string, age time.Duration) {
	s.T.Helper()
	s.Pods.EditStatus(name, func(pod *v1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{
			Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.NewTime(time.Now().Add(-age)),
		})
	})
}

func (s scene) notice(name string) string {
	pod := s.Pods.Get(name)
	notice := pod.Status.Conditions[noticeIndex(pod)]
	return string(notice.Status) + notice.Reason
}

func (s scene) await(budget, want string) {
	s.T.Helper()
	s.Eventually(budget+" has "+want, vt.Equal(func() string { return describe(s.budgets.Get(budget).Status) }, want))
}

func (s scene) awaitClosed(budget, words string) {
	s.T.Helper()
	s.Eventually(budget+" is closed", func() error {
		status := s.budgets.Get(budget).Status
		if !strings.Contains(describe(status), "allows 0 [SyncFailed]") || !strings.Contains(status.Conditions[0].Message, words) {
			return fmt.Errorf("it has %+v", status)
		}
		return nil
	})
}

// evict asks once. The typed client would try again after a refusal.
func (s scene) evict(name string) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return s.Client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(metav1.NamespaceDefault).
		Resource("pods").Name(name).SubResource("eviction").MaxRetries(0).Body(eviction).Do(s.T.Context()).Error()
}
