package manager_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

func unready(p *looptest.Process, phrases ...string) func() error {
	return fails(p, "/readyz", phrases)
}
func notLive(p *looptest.Process, phrases ...string) func() error { return fails(p, "/livez", phrases) }

func fails(p *looptest.Process, path string, phrases []string) func() error {
	return func() error {
		page, err := p.Get(path)
		for _, phrase := range phrases {
			if err == nil || !strings.Contains(page, phrase) {
				return fmt.Errorf("%s lacks %q: %s", path, phrase, page)
			}
		}
		return nil
	}
}

// removeRole deletes a cluster role, and returns what puts it back.
func removeRole(t *testing.T, env *looptest.Env, name string) (restore func()) {
	roles := env.Client.RbacV1().ClusterRoles()
	role := looptest.Must(roles.Get(t.Context(), name, metav1.GetOptions{}))(t)
	if err := roles.Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	role.ResourceVersion = ""
	return func() { looptest.Must(roles.Create(t.Context(), role, metav1.CreateOptions{}))(t) }
}

func TestALostPermissionFailsReadinessWithTheServersReasonUntilRestored(t *testing.T) {
	env := looptest.New(t)
	p := env.Start(looptest.Only(labeller("red"), labeller("blue")))
	restore := removeRole(t, env, "tropopause:test-red-controller")
	const words = "red-controller, as system:serviceaccount:kube-system:test-red-controller, may not patch configmaps: "
	attempt := 0
	env.Eventually("a write is refused", func() error {
		attempt++
		createConfigMap(t, env, fmt.Sprint("c", attempt))
		return unready(p, words, `"tropopause:test-red-controller" not found`, "[+]blue-controller ok")()
	})
	if logs := p.Logs(); strings.Count(logs, words) != 1 || !strings.Contains(logs, `verb="patch" resource="configmaps"`) {
		t.Errorf("the log should have the same words, once:\n%s", logs)
	}
	looptest.Must(p.Get("/livez"))(t)

	restore()
	p.WaitUntilReady()
	env.Eventually("the work is done", hasLabel(t, env, fmt.Sprint("c", attempt), "red"))
	p.TakeDenials()
}

func TestMissingPermissionsAreFoundAtStartBeforeAnyWork(t *testing.T) {
	env := looptest.New(t)
	command := looptest.Only(labeller("red"))
	env.Start(command).Stop()
	for role, words := range map[string]string{
		"tropopause:test-red-controller": "red-controller, as system:serviceaccount:kube-system:test-red-controller, may not patch configmaps",
		"tropopause:test-manager":        "red-controller, as system:serviceaccount:kube-system:test-manager, may not watch configmaps",
	} {
		restore := removeRole(t, env, role)
		p := env.Launch(command, nil)
		env.Eventually("readiness fails", unready(p, words, "apply the output of 'manager rbac'"))
		restore()
		p.WaitUntilReady()
		p.Stop()
		p.TakeDenials()
	}
}

func TestAMissingAccountIsNamed(t *testing.T) {
	env := looptest.New(t)
	command := looptest.Only(labeller("red"))
	env.Start(command).Stop()
	accounts := env.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	account := looptest.Must(accounts.Get(t.Context(), "test-red-controller", metav1.GetOptions{}))(t)
	if err := accounts.Delete(t.Context(), account.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	p := env.Launch(command, nil)
	env.Eventually("readiness fails", unready(p, "no token for service account test-red-controller: it does not exist"))
	account.ResourceVersion, account.UID = "", ""
	looptest.Must(accounts.Create(t.Context(), account, metav1.CreateOptions{}))(t)
	p.WaitUntilReady()
	p.Stop()
	p.TakeDenials()
}

func TestARefusalByQuotaIsAboutOneObject(t *testing.T) {
	env := looptest.New(t)
	none := v1.ResourceList{"count/secrets": resource.MustParse("0")}
	quotas := env.Client.CoreV1().ResourceQuotas(metav1.NamespaceDefault)
	quota := looptest.Must(quotas.Create(t.Context(), &v1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: v1.ResourceQuotaSpec{Hard: none}}, metav1.CreateOptions{}))(t)
	quota.Status = v1.ResourceQuotaStatus{Hard: none, Used: none}
	looptest.Must(quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{}))(t)

	p := env.Start(looptest.Only(func() manager.Controller {
		c := onConfigMaps("copier", manager.WorkerSpec[string]{}, func(ctx context.Context, loop *manager.Loop, configMap *v1.ConfigMap) error {
			_, err := loop.Client.CoreV1().Secrets(configMap.Namespace).Create(ctx, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: configMap.Name}}, metav1.CreateOptions{})
			return manager.Warn(configMap, "CopyFailed", err)
		})()
		c.Rules = append(c.Rules, access.Rule("", "secrets", "create"))
		return c
	}))
	reviews := func() int { return strings.Count(fmt.Sprint(p.Requests()), "selfsubjectaccessreviews") }
	before := reviews()
	createConfigMap(t, env, "a")
	if event := env.WaitForEvent("a", "CopyFailed"); !strings.Contains(event.Message, "quota") {
		t.Fatalf("the event says %q", event.Message)
	}
	// The second review begins only once the first has been acted on.
	env.Eventually("the authorizer is asked twice", func() error {
		looptest.Must(p.Get("/readyz"))(t)
		if reviews() < before+2 {
			return fmt.Errorf("%d reviews", reviews()-before)
		}
		return nil
	})
}

func TestTheProcessMayMintTokensOnlyForItsOwnLoops(t *testing.T) {
	env := looptest.New(t)
	env.Start(looptest.Only(labeller("red")))
	config := env.ControlPlane.AdminConfig()
	config.Impersonate.UserName = "system:serviceaccount:kube-system:test-manager"
	reviews := looptest.Must(kubernetes.NewForConfig(config))(t).AuthorizationV1().SelfSubjectAccessReviews()
	for account, want := range map[string]bool{"test-red-controller": true, "clusterrole-aggregation-controller": false, "": false} {
		mint := access.Permission{Verb: "create", Resource: "serviceaccounts", Subresource: "token", Namespace: metav1.NamespaceSystem, Name: account}
		if got := looptest.Must(reviews.Create(t.Context(), mint.Review(), metav1.CreateOptions{}))(t).Status.Allowed; got != want {
			t.Errorf("minting for %q: allowed is %v", account, got)
		}
	}
}

func TestOneIdentityCanServeEveryLoop(t *testing.T) {
	env := looptest.New(t)
	p := env.Start(looptest.Only(labeller("red")), "--use-service-account-credentials=false")
	createConfigMap(t, env, "a")
	env.Eventually("the work is done", hasLabel(t, env, "a", "red"))
	if requests := fmt.Sprint(p.Requests()); strings.Contains(requests, "serviceaccounts") {
		t.Errorf("an account was used: %s", requests)
	}
}
