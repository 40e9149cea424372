package deployment

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// cluster is a real API server on which the test plays the ReplicaSet loop.
type cluster struct {
	*vt.Cluster
	deployments vt.Kind[*appsv1.Deployment]
	sets        vt.Kind[*appsv1.ReplicaSet]
}

func in(t *testing.T, env *looptest.Env) cluster {
	apps := env.Client.AppsV1()
	return cluster{
		Cluster:     vt.In(t, env),
		deployments: vt.KindOf[*appsv1.Deployment](t, apps.Deployments(metav1.NamespaceDefault)),
		sets:        vt.KindOf[*appsv1.ReplicaSet](t, apps.ReplicaSets(metav1.NamespaceDefault)),
	}
}

func (c cluster) start() *looptest.Process { return c.Start(looptest.Only(Controller)) }

func (c cluster) list(selector string) (sets []*appsv1.ReplicaSet) {
	c.T.Helper()
	list := looptest.Must(c.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault).List(c.T.Context(), metav1.ListOptions{LabelSelector: selector}))(c.T)
	for i := range list.Items {
		sets = append(sets, &list.Items[i])
	}
	return sets
}

// runPods gives each ReplicaSet the status that it would soon have.
func (c cluster) runPods() error {
	for _, set := range c.list("") {
		n := *set.Spec.Replicas
		status := appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: n}
		if !isBroken(set) {
			status.ReadyReplicas, status.AvailableReplicas = n, n
		}
		if !equality.Semantic.DeepEqual(status, set.Status) {
			set.Status = status
			_, err := c.Client.AppsV1().ReplicaSets(set.Namespace).UpdateStatus(c.T.Context(), set, metav1.UpdateOptions{})
			return errors.Join(err, fmt.Errorf("%s was still moving", set.Name))
		}
	}
	return nil
}

// is checks that the named Deployment has come to rest with these ReplicaSets and this progress.
func (c cluster) is(name, want, reason string) func() error {
	return func() error {
		if err := c.runPods(); err != nil {
			return err
		}
		d, sets := c.deployments.Get(name), c.list("app="+name)
		var pods, ready int32
		for _, set := range sets {
			pods += *set.Spec.Replicas
			if !isBroken(set) {
				ready += *set.Spec.Replicas
			}
		}
		reported := d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == pods && d.Status.ReadyReplicas == ready
		if got := summary(sets); got != want || condition(d, progressing).Reason != reason || !reported {
			return fmt.Errorf("it has %q and the status %+v", got, d.Status)
		}
		return nil
	}
}

func (c cluster) await(want, reason string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("web has %q and %s", want, reason), c.is("web", want, reason))
}

func (c cluster) edit(edits ...edit) {
	c.T.Helper()
	c.deployments.Edit("web", func(d *appsv1.Deployment) {
		for _, edit := range edits {
			edit(d)
		}
	})
}

func called(name string) edit {
	return func(d *appsv1.Deployment) {
		d.Name, d.Spec.Selector.MatchLabels["app"], d.Spec.Template.Labels["app"] = name, name, name
	}
}

// admit runs a webhook on ReplicaSets. Review returns a JSON patch, which may be empty, or a refusal.
func (c cluster) admit(review func(*appsv1.ReplicaSet, admissionv1.Operation) (string, error)) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var exchange admissionv1.AdmissionReview
		var set appsv1.ReplicaSet
		if json.NewDecoder(r.Body).Decode(&exchange) != nil || json.Unmarshal(exchange.Request.Object.Raw, &set) != nil {
			http.Error(w, "unreadable", http.StatusBadRequest)
			return
		}
		answer := &admissionv1.AdmissionResponse{UID: exchange.Request.UID}
		switch patch, err := review(&set, exchange.Request.Operation); {
		case *exchange.Request.DryRun:
			answer.Result = &metav1.Status{Message: "in force"}
		case err != nil:
			answer.Result = &metav1.Status{Message: err.Error()}
		case patch != "":
			answer.Patch, answer.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
			fallthrough
		default:
			answer.Allowed = true
		}
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: exchange.TypeMeta, Response: answer})
	}))
	c.T.Cleanup(server.Close)
	webhooks := vt.KindOf[*registrationv1.MutatingWebhookConfiguration](c.T, c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations())
	webhooks.Create(&registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "test"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:                    "test.example.com",
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"replicasets"}},
			}},
		}},
	})
	c.Eventually("the webhook is in force", func() error {
		probe := orphan(web("probe"))
		if _, err := c.Client.AppsV1().ReplicaSets(probe.Namespace).Create(c.T.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
			return errors.New("it was not called")
		}
		return nil
	})
}

// orphan is a ReplicaSet that a user made by hand from the Deployment's spec.
func orphan(d *appsv1.Deployment) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "by-hand", Namespace: d.Namespace, Labels: d.Spec.Template.Labels},
		Spec:       appsv1.ReplicaSetSpec{Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template},
	}
}

func requests(p *looptest.Process, verb, resource string) (n int) {
	for _, r := range p.Requests() {
		if r.Verb == verb && r.Resource == resource && r.Namespace != "" {
			n++
		}
	}
	return n
}
