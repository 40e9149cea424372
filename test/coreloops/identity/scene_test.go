// Package identity tests the loops that issue and retire credentials and roles, on one API server.
package identity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
)

func TestMain(m *testing.M) { looptest.Main(m, "--enable-bootstrap-token-auth") }

type scene struct {
	*looptest.Env
	t *testing.T
}

func newScene(t *testing.T) scene { return scene{looptest.New(t), t} }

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
	cmd.SetArgs(append(args, "--kubeconfig="+filepath.Join(t.TempDir(), "absent")))
	return fmt.Sprint(cmd.ExecuteContext(withoutLogs(t.Context())))
}

func withoutLogs(ctx context.Context) context.Context { return logr.NewContext(ctx, logr.Discard()) }
