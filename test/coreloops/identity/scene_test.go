// Package identity tests the loops that issue and retire credentials and roles, on one API server.
package identity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, users: ["system:kube-controller-manager"]}
- {level: Metadata, userGroups: ["system:serviceaccounts:kube-system"]}
`

// auditLog has the requests of managers and their loops.
var auditLog string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "audit-")
	policy := filepath.Join(dir, "policy.yaml")
	if err == nil {
		auditLog, err = filepath.Join(dir, "log"), os.WriteFile(policy, []byte(auditPolicy), 0o600)
	}
	if err != nil {
		panic(err)
	}
	code := looptest.Run(m, "--enable-bootstrap-token-auth", "--audit-policy-file="+policy, "--audit-log-path="+auditLog)
	_ = os.RemoveAll(dir) // It is only a temporary folder.
	os.Exit(code)
}

type scene struct {
	*looptest.Env
	t *testing.T
}

func newScene(t *testing.T) scene { return sceneIn(t, looptest.New(t)) }

func sceneIn(t *testing.T, env *looptest.Env) scene {
	s := scene{env, t}
	// The API server labels a token when it is used, after which looptest takes it for the server's own.
	t.Cleanup(func() {
		s.check(env.Client.CoreV1().Secrets("default").DeleteCollection(context.WithoutCancel(t.Context()), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return s
}

func (s scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// apply takes one YAML document for each object.
func (s scene) apply(documents ...string) {
	s.t.Helper()
	s.check(manifest.Apply(s.t.Context(), s.Config, []byte("---\n"+strings.ReplaceAll(strings.Join(documents, "\n---\n"), "\t", " "))))
}

// isGone takes the results of a read.
func isGone[T any](_ T, err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(err, errors.New("it is still there"))
}

// refusing answers with a status to every request for one object of a resource.
func refusing(resource string, status int) looptest.Interceptor {
	return func(r looptest.Request) int {
		if r.Resource == resource && r.Name != "" && r.Subresource != "token" && r.Verb != "list" && r.Verb != "watch" {
			return status
		}
		return 0
	}
}

func (s scene) secret(namespace, name string) *v1.Secret {
	s.t.Helper()
	return looptest.Must(s.Client.CoreV1().Secrets(namespace).Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s scene) secretIsGone(namespace, name string) func() error {
	return func() error {
		return isGone(s.Client.CoreV1().Secrets(namespace).Get(s.t.Context(), name, metav1.GetOptions{}))
	}
}

func (s scene) withToken(token string) *rest.Config {
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken = token
	return config
}

// authenticatesAs asks the API server whose credentials these are.
func (s scene) authenticatesAs(config *rest.Config, user string) error {
	client := looptest.Must(kubernetes.NewForConfig(config))(s.t)
	self, err := client.AuthenticationV1().SelfSubjectReviews().Create(s.t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err == nil && self.Status.UserInfo.Username != user {
		err = fmt.Errorf("they are those of %s", self.Status.UserInfo.Username)
	}
	return err
}

func (s scene) waitForLog(p *looptest.Process, words string) {
	s.t.Helper()
	s.Eventually("the log says "+words, func() error {
		if !strings.Contains(p.Logs(), words) {
			return errors.New("it does not")
		}
		return nil
	})
}

func writeFile(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	looptest.Must(0, os.WriteFile(path, content, 0o600))(t)
	return path
}

// startError is what a manager says of its flags. Sound ones get as far as the kubeconfig, which is absent.
func startError(t *testing.T, command looptest.Command, args ...string) string {
	t.Helper()
	cmd := command()
	cmd.SetArgs(append(slices.Clone(args), "--kubeconfig="+filepath.Join(t.TempDir(), "absent")))
	return fmt.Sprint(cmd.ExecuteContext(withoutLogs(t.Context())))
}

func withoutLogs(ctx context.Context) context.Context { return logr.NewContext(ctx, logr.Discard()) }
