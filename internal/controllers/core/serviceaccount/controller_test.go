package serviceaccount_test

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/serviceaccount"
	"github.com/tropopause/tropopause/internal/looptest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func createNamespace(t *testing.T, env *looptest.Env, name string) {
	t.Helper()
	looptest.Must(env.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(t)
}

func hasAccount(t *testing.T, env *looptest.Env, namespace string) func() error {
	return func() error {
		_, err := env.Client.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("in %s: %w", namespace, err)
		}
		return nil
	}
}

func TestEveryActiveNamespaceKeepsItsAccount(t *testing.T) {
	env := looptest.New(t)
	env.AssertFitsBuiltInRole(serviceaccount.Controller())
	createNamespace(t, env, "leaving")
	if err := env.Client.CoreV1().Namespaces().Delete(t.Context(), "leaving", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	p := env.Start(looptest.Only(serviceaccount.Controller))
	env.Eventually("an old namespace has it", hasAccount(t, env, "default"))
	createNamespace(t, env, "new")
	env.Eventually("a new namespace has it", hasAccount(t, env, "new"))
	if err := env.Client.CoreV1().ServiceAccounts("new").Delete(t.Context(), "default", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	env.Eventually("it is made again", hasAccount(t, env, "new"))
	p.AssertAtRest(0)
	if slices.ContainsFunc(p.Writes(), func(r looptest.Request) bool { return r.Namespace == "leaving" }) {
		t.Errorf("the loop wrote to a terminating namespace: %v", p.Writes())
	}
}

func TestAccountsSurviveAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		for _, namespace := range looptest.Must(env.Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{}))(t).Items {
			account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
			looptest.Must(env.Client.CoreV1().ServiceAccounts(namespace.Name).Create(t.Context(), account, metav1.CreateOptions{}))(t)
		}
		createNamespace(t, env, "bare")
		return looptest.Scenario{Command: looptest.Only(serviceaccount.Controller), Done: hasAccount(t, env, "bare")}
	})
}
