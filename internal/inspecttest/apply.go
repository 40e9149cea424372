package inspecttest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/overlay"
)

func (i *Inspector) snapshot() map[types.UID]*unstructured.Unstructured {
	client, objects := looptest.Must(dynamic.NewForConfig(i.Env.Config))(i.T), map[types.UID]*unstructured.Unstructured{}
	for _, name := range []string{"nodes", "services", "persistentvolumeclaims", "persistentvolumes", "volumeattachments.storage.k8s.io"} {
		list := looptest.Must(client.Resource(schema.ParseGroupResource(name).WithVersion("v1")).List(i.T.Context(), metav1.ListOptions{}))(i.T)
		for _, object := range list.Items {
			objects[object.GetUID()] = &object
		}
	}
	return objects
}

// Apply runs a real manager until the cluster has changed in exactly the planned ways and the
// cloud is done, and then expects an empty plan. The caller compares the cloud's log of calls.
func (i *Inspector) Apply(planned plan.Plan, start func() (stop func()), cloudDone func() error) {
	i.T.Helper()
	before := i.snapshot()
	compare := func() error {
		var changes []overlay.Change
		after := i.snapshot()
		for uid, object := range before {
			changes = append(changes, overlay.Change{Before: object, After: after[uid]})
			delete(after, uid)
		}
		for _, object := range after {
			changes = append(changes, overlay.Change{After: object})
		}
		want := slices.DeleteFunc(slices.Clone(planned.Changes), func(c plan.Change) bool { return c.In != plan.InCluster })
		got := plan.Of(&inspect.Rehearsed{Cluster: changes}).Changes
		for n := range min(len(want), len(got)) {
			if strings.Contains(want[n].New, cloud.Unassigned) && got[n].New != "" {
				got[n].New = want[n].New
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("(-planned +done):\n%s", diff)
		}
		return cloudDone()
	}
	stop := start()
	i.Env.Eventually("the manager has done what was planned", compare)
	if stop(); compare() != nil {
		i.T.Errorf("the manager went on: %v", compare())
	}
	if left := i.Plan(0); len(left.Changes) > 0 {
		i.T.Errorf("a second plan has %+v", left.Changes)
	}
}
