package overlay_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/overlay"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// write is one request about a Node, which is given as it was first read.
type write func(context.Context, corev1client.NodeInterface, *v1.Node) error

func patching(kind types.PatchType, body string, subresource ...string) write {
	return func(ctx context.Context, nodes corev1client.NodeInterface, first *v1.Node) error {
		_, err := nodes.Patch(ctx, first.Name, kind, []byte(strings.ReplaceAll(body, "FIRST", first.ResourceVersion)), metav1.PatchOptions{}, subresource...)
		return err
	}
}

func writes() []write {
	const strategic = types.StrategicMergePatchType
	return []write{
		patching(strategic, `{"metadata":{"labels":{"a":"1"}}}`),
		patching(strategic, `{"metadata":{"resourceVersion":"FIRST","labels":{"b":"1"}}}`),
		patching(strategic, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["example.com/hold"]}}`),
		patching(strategic, `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`, "status"),
		patching(strategic, `{"status":{"conditions":[{"type":"Ignored","status":"True"}]}}`),
		patching(types.MergePatchType, `{"spec":{"unschedulable":true},"status":{"addresses":[{"type":"Hostname","address":"a"}]}}`, "status"),
		func(ctx context.Context, nodes corev1client.NodeInterface, first *v1.Node) error {
			edited := first.DeepCopy()
			edited.Spec.ProviderID = "a://b"
			_, err := nodes.Update(ctx, edited, metav1.UpdateOptions{})
			return err
		},
		func(ctx context.Context, nodes corev1client.NodeInterface, first *v1.Node) error {
			return nodes.Delete(ctx, first.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(first.UID))})
		},
		func(ctx context.Context, nodes corev1client.NodeInterface, first *v1.Node) error {
			return nodes.Delete(ctx, first.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions("another")})
		},
	}
}

func TestAnyWritesEndAsTheyDoOnTheServer(t *testing.T) {
	env, ctx, serial := looptest.New(t), t.Context(), 0
	proptest.Check(t, func(rt *rapid.T) {
		serial++
		first := looptest.Must(env.Client.CoreV1().Nodes().Create(ctx, &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", serial), Finalizers: []string{"example.com/hold"}},
		}, metav1.CreateOptions{}))(t)
		_, config := overlay.New(env.Config)
		rehearsed, server := looptest.Must(kubernetes.NewForConfig(config))(t).CoreV1().Nodes(), env.Client.CoreV1().Nodes()
		if rapid.Bool().Draw(rt, "snapshot") {
			looptest.Must(rehearsed.List(ctx, metav1.ListOptions{}))(t)
		}
		chosen := rapid.SliceOfN(rapid.IntRange(0, len(writes())-1), 1, 4).Draw(rt, "writes")
		play := func(nodes corev1client.NodeInterface) (results []any) {
			for _, i := range chosen {
				results = append(results, apierrors.ReasonForError(writes()[i](ctx, nodes, first)))
			}
			node, err := nodes.Get(ctx, first.Name, metav1.GetOptions{})
			return append(results, apierrors.ReasonForError(err), node.Labels, node.Finalizers, node.DeletionTimestamp != nil, node.Spec, node.Status)
		}
		got := play(rehearsed)
		if stored := looptest.Must(server.Get(ctx, first.Name, metav1.GetOptions{}))(t); stored.ResourceVersion != first.ResourceVersion {
			rt.Fatal("a write reached the server")
		}
		if diff := cmp.Diff(play(server), got, cmpopts.EquateEmpty()); diff != "" {
			rt.Fatalf("(-server +overlay):\n%s", diff)
		}
	})
}

func TestWhatCannotBeImitatedIsRefusedAndNotSent(t *testing.T) {
	env, ctx := looptest.New(t), t.Context()
	env.Install("anyone", access.Rule("*", "*", "*"))
	kubeconfig, requests := env.Observed("anyone")
	_, config := overlay.New(looptest.Must(clientcmd.BuildConfigFromFlags("", kubeconfig))(t))
	core := looptest.Must(kubernetes.NewForConfig(config))(t).CoreV1()
	_, minting := core.ServiceAccounts(metav1.NamespaceSystem).CreateToken(ctx, "anyone", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	_, applying := core.Services("default").Patch(ctx, "kubernetes", types.ApplyPatchType, []byte("{}"), metav1.PatchOptions{})
	for what, err := range map[string]error{
		"a token": minting, "an apply": applying,
		"a collection's deletion": core.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		"a path of no resource":   core.RESTClient().Put().AbsPath("/debug/flags/v").Do(ctx).Error(),
	} {
		if err == nil {
			t.Errorf("%s was taken", what)
		}
	}
	if err := core.Secrets("default").Delete(ctx, "absent", metav1.DeleteOptions{}); !live.Gone(err) {
		t.Errorf("the server's word that an object has gone became %#v", err)
	}
	for _, r := range requests() {
		if r.Verb != "get" {
			t.Errorf("the server got %s", r)
		}
	}
}

func TestADeletionIsAnnouncedWithTheObjectAsItWasStored(t *testing.T) {
	env, ctx := looptest.New(t), t.Context()
	server := env.Client.CoreV1().Nodes()
	looptest.Must(server.Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "going"}}, metav1.CreateOptions{}))(t)
	_, config := overlay.New(env.Config)
	for _, nodes := range []corev1client.NodeInterface{looptest.Must(kubernetes.NewForConfig(config))(t).CoreV1().Nodes(), server} {
		listed := looptest.Must(nodes.List(ctx, metav1.ListOptions{}))(t)
		events := looptest.Must(nodes.Watch(ctx, metav1.ListOptions{ResourceVersion: listed.ResourceVersion}))(t)
		if err := nodes.Delete(ctx, "going", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		event := <-events.ResultChan()
		events.Stop()
		if node, ok := event.Object.(*v1.Node); !ok || event.Type != "DELETED" || node.DeletionTimestamp != nil {
			t.Errorf("got %s of %+v", event.Type, event.Object)
		}
	}
}
