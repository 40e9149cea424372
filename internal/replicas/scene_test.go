package replicas_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/replicaset"
	"github.com/tropopause/tropopause/internal/controllers/core/replicationcontroller"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func both() looptest.Command {
	return looptest.Only(replicaset.Controller, replicationcontroller.Controller)
}

type scene struct {
	*vt.Cluster
	sets vt.Kind[*appsv1.ReplicaSet]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	return scene{vt.In(t, env), vt.KindOf(t, env.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault))}
}

func template(app string) v1.PodTemplateSpec {
	return v1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app, "tier": "front"}},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "app:1"}}},
	}
}

func newSet(name string, replicas int32) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}, Template: template(name),
	}}
}

func orphan(name, app string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": app}}, Spec: template(app).Spec}
}

func (s scene) scale(name string, replicas int32) {
	s.sets.Edit(name, func(set *appsv1.ReplicaSet) { set.Spec.Replicas = &replicas })
}

// owned names the pods of a controller, or with no name the orphans.
func (s scene) owned(owner string) (names []string) {
	for _, pod := range looptest.Must(s.Client.CoreV1().Pods("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
		if controller := metav1.GetControllerOf(&pod); controller == nil && owner == "" || controller != nil && controller.Name == owner {
			names = append(names, pod.Name)
		}
	}
	return names
}

// summary gives the counts of pods, and then those in the status.
func (s scene) summary(name string) func() string {
	return func() string {
		set := s.sets.Get(name)
		status := set.Status
		text := fmt.Sprintf("%d pods: %d, %d labelled, %d ready, %d available",
			len(s.owned(name)), status.Replicas, status.FullyLabeledReplicas, status.ReadyReplicas, status.AvailableReplicas)
		for _, c := range status.Conditions {
			text += ", " + c.Reason
		}
		if status.ObservedGeneration != set.Generation {
			text += ", stale"
		}
		return text
	}
}

func (s scene) await(name, want string) {
	s.T.Helper()
	s.Eventually(name+" has "+want, vt.Equal(s.summary(name), want))
}

func count(requests []looptest.Request, verb, resource string) int {
	return len(slices.DeleteFunc(requests, func(r looptest.Request) bool { return r.Verb != verb || r.Resource != resource }))
}

// events counts those that the manager has recorded, whether or not they have reached the server.
func events(t *testing.T, p *looptest.Process) (n int64) {
	t.Helper()
	for _, loop := range looptest.Must(p.Loops())(t) {
		n += loop.Events
	}
	return n
}

// admit has a mutating webhook judge every new pod but the test's own.
func (s scene) admit(judge func(*v1.Pod, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse) {
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod v1.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			http.Error(w, "unreadable", http.StatusBadRequest)
			return
		}
		called.Store(true)
		review.Response = &admissionv1.AdmissionResponse{Allowed: true}
		if pod.GenerateName != "" {
			*review.Response = judge(&pod, review.Request)
		}
		review.Response.UID = review.Request.UID
		_ = json.NewEncoder(w).Encode(review) // The API server reports a broken reply.
	}))
	s.T.Cleanup(server.Close)
	vt.KindOf(s.T, s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()).Create(&registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "judge"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "judge.example.com", AdmissionReviewVersions: []string{"v1"},
			SideEffects: new(registrationv1.SideEffectClassNone), FailurePolicy: new(registrationv1.Ignore),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	})
	s.Eventually("the webhook is in force", vt.Equal(func() bool {
		_, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(s.T.Context(), orphan("probe", "probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && called.Load()
	}, true))
}
