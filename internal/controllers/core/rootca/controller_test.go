package rootca

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/pki"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func newPair(t *testing.T) (certificate, key string) {
	t.Helper()
	pair := looptest.Must(looptest.Must(pki.OpenAuthority(t.TempDir(), "ca"))(t).Client("someone"))(t)
	return string(pair.Cert), string(pair.Key)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func isPublished(t *testing.T, env *looptest.Env, namespace, certificates string) func() error {
	return func() error {
		got, err := env.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), "kube-root-ca.crt", metav1.GetOptions{})
		if err == nil && (!maps.Equal(got.Data, map[string]string{"ca.crt": certificates}) || got.Annotations["kubernetes.io/description"] == "") {
			err = fmt.Errorf("it holds %q and %q", got.Data, got.Annotations)
		}
		return err
	}
}

func edit(t *testing.T, env *looptest.Env, patch string) {
	t.Helper()
	looptest.Must(env.Client.CoreV1().ConfigMaps("default").Patch(t.Context(), configMapName, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
}

func TestCertificatesArePublishedWithoutTheKeyAndRepaired(t *testing.T) {
	env := looptest.New(t)
	env.AssertFitsBuiltInRole(Controller())
	certificate, key := newPair(t)
	p := env.Start(looptest.Only(Controller), "--root-ca-file="+writeFile(t, key+certificate))
	looptest.Must(env.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "new"}}, metav1.CreateOptions{}))(t)
	env.Eventually("a new namespace has them", isPublished(t, env, "new", certificate))
	published := isPublished(t, env, "default", certificate)
	env.Eventually("an old namespace has them", published)
	for _, patch := range []string{
		`{"data":{"ca.crt":"wrong"}}`,
		`{"data":{"extra":"more"}}`,
		`{"data":null,"binaryData":{"ca.crt":"AA=="}}`,
		`{"metadata":{"annotations":null}}`,
	} {
		edit(t, env, patch)
		env.Eventually(patch+" is undone", published)
	}

	edit(t, env, `{"data":{"ca.crt":"wrong"},"immutable":true}`)
	env.Eventually("the log gives the remedy", func() error {
		if !strings.Contains(p.Logs(), "it is immutable, so delete it") {
			return fmt.Errorf("it has %s", p.Logs())
		}
		return nil
	})
	if err := env.Client.CoreV1().ConfigMaps("default").Delete(t.Context(), configMapName, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	env.Eventually("it is made again", published)
	p.AssertAtRest(0)
}

func TestTheDefaultIsTheClientsOwnAuthority(t *testing.T) {
	env := looptest.New(t)
	env.Start(looptest.Only(Controller)).Settle()
	got := looptest.Must(env.Client.CoreV1().ConfigMaps("default").Get(t.Context(), configMapName, metav1.GetOptions{}))(t)
	if _, err := cert.ParseCertsPEM([]byte(got.Data[dataKey])); err != nil {
		t.Error(err)
	}
}

func TestPublishingSurvivesAKillAtEveryWrite(t *testing.T) {
	certificate, _ := newPair(t)
	args := []string{"--root-ca-file=" + writeFile(t, certificate)}
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		right, _ := decide(nil, certificate)
		for _, namespace := range looptest.Must(env.Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{}))(t).Items {
			looptest.Must(env.Client.CoreV1().ConfigMaps(namespace.Name).Create(t.Context(), right, metav1.CreateOptions{}))(t)
		}
		edit(t, env, `{"data":null}`)
		return looptest.Scenario{Command: looptest.Only(Controller), Args: args, Done: isPublished(t, env, "default", certificate)}
	})
}
