package differential

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	// lateKind is installed while the managers run, and removed again.
	lateKind = "Gadget"
	// brokenAPI names the APIService of an aggregated API whose Service does not exist.
	brokenAPI = "v1.stores.example.com"
)

func definitions() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
}

func apiServices() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
}

func definitionOf(kind string) *unstructured.Unstructured {
	return wrap(parse(fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]s.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: %[1]s, plural: %[2]s},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
		subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}}]}`, kind, kinds()[kind].resource)))
}

// installLateKind does nothing if another scenario has come first.
func (r *run) installLateKind() {
	r.t.Helper()
	for _, c := range r.clusters {
		c.installed.Do(func() {
			looptest.Must(c.objects.Resource(definitions()).Create(r.t.Context(), definitionOf(lateKind), metav1.CreateOptions{}))(r.t)
			r.eventually(func() error { return c.follow(lateKind) })
		})
	}
}

// remove deletes an object that belongs to no scenario, and waits until it is gone.
func (r *run) remove(resource schema.GroupVersionResource, name string) {
	r.t.Helper()
	for _, c := range r.clusters {
		r.eventually(func() error {
			if err := c.objects.Resource(resource).Delete(r.t.Context(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s is still there, and deleting it gave: %w", name, err)
			}
			return nil
		})
	}
}

func (r *run) registerBrokenAPI() {
	r.t.Helper()
	for _, c := range r.clusters {
		looptest.Must(c.objects.Resource(apiServices()).Create(r.t.Context(), wrap(parse(`apiVersion: apiregistration.k8s.io/v1, kind: APIService,
			metadata: {name: `+brokenAPI+`}, spec: {group: stores.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
			service: {namespace: default, name: missing}}`)), metav1.CreateOptions{}))(r.t)
		r.eventually(func() error {
			if _, err := c.Client.Discovery().ServerPreferredResources(); !discovery.IsGroupDiscoveryFailedError(err) {
				return fmt.Errorf("discovery does not fail for the API, but gives: %w", err)
			}
			return nil
		})
	}
}

// kindScenarios wait up to 30 seconds, which is how often stock looks for new kinds.
func kindScenarios() []scenario {
	removeLateKind := func(r *run) { r.remove(definitions(), definitionOf(lateKind).GetName()) }
	return []scenario{
		{name: "kind-collector", loops: []string{"garbage-collector-controller"}, script: func(r *run) {
			r.installLateKind()
			r.create("ConfigMap/owner")
			r.create("Gadget/owned", ownedBy("ConfigMap/owner"))
			r.delete("ConfigMap/owner")
			r.expect(gone("Gadget/owned"))
			r.create("Gadget/lasting")
			r.create("ConfigMap/child", ownedBy("Gadget/lasting"))
			r.expect(has("ConfigMap/child", ""))
		}, epilogue: func(r *run) {
			r.awaitCollectors()
			removeLateKind(r)
			r.expect(gone("Gadget/*"), gone("ConfigMap/child"))
		}},
		{name: "kind-quota", loops: []string{"resourcequota-controller"}, beforeStart: func(r *run) {
			r.create("ResourceQuota/all", `spec: {hard: {pods: 9, count/gadgets.example.com: 9}}`)
		}, prologue: func(r *run) {
			r.expect(used("all", `pods: "0", count/gadgets.example.com: null`))
		}, script: func(r *run) {
			r.installLateKind()
			r.expect(used("all", `count/gadgets.example.com: "0"`))
			r.create("Gadget/a")
			r.create("Pod/a", pod("web"))
			r.expect(used("all", `pods: "1", count/gadgets.example.com: "1"`), has("Pod/a", ready))
			r.delete("Gadget/a")
			r.expect(used("all", `count/gadgets.example.com: "0"`))
		}, epilogue: func(r *run) {
			removeLateKind(r)
			r.delete("Pod/a")
			r.expect(gone("Pod/a"), used("all", `pods: "0"`))
		}},
		{name: "kind-namespace", loops: []string{"namespace-controller"}, script: func(r *run) {
			r.installLateKind()
			r.create("Gadget/loose")
			r.create("Gadget/pinned", pinned)
			r.expect(has("ConfigMap/kube-root-ca.crt", ""), has("ServiceAccount/default", ""))
			r.delete("Namespace/$NS")
			r.expect(gone("Gadget/loose"), has("Namespace/*", `status: {conditions: [{type: NamespaceFinalizersRemaining, status: "True"}]}`))
			r.patch("Gadget/pinned", unpinned)
			r.expect(gone("Namespace/*"))
		}},
		{name: "api-down", epilogue: func(r *run) {
			r.create("ResourceQuota/all", `spec: {hard: {count/widgets.example.com: 9}}`)
			r.expect(used("all", `count/widgets.example.com: "0"`))
			r.create("ConfigMap/owner")
			r.create("Widget/owned", ownedBy("ConfigMap/owner"))
			r.registerBrokenAPI()
			r.delete("ConfigMap/owner")
			r.expect(gone("Widget/owned"), used("all", `count/widgets.example.com: "0"`))
			r.delete("Namespace/$NS")
			r.expect(gone("ConfigMap/*"), gone("ResourceQuota/*"),
				has("Namespace/*", `status: {conditions: [{type: NamespaceDeletionDiscoveryFailure, status: "True"}]}`))
			r.remove(apiServices(), brokenAPI)
			r.expect(gone("Namespace/*"))
		}},
	}
}
