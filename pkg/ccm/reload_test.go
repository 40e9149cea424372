package ccm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

const (
	staleMetric   = "tropopause_cloud_config_stale"
	refusedMetric = `tropopause_cloud_config_reloads_total{result="refused"}`
)

// follower is a vendor's provider that keeps each text that it accepts.
type follower struct {
	upstream.Interface
	scene *clt.Scene

	mu    sync.Mutex
	taken []string
	// patience is how often it has yet to refuse the text "early".
	patience int
}

func (f *follower) command() *cobra.Command {
	return ccm.NewCommand(ccm.Provider{Name: local.Name, CheckConfig: warnOfColour(nil), New: func(config io.Reader) (upstream.Interface, error) {
		file, err := os.Open(f.scene.Cloud.ConfigPath)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if f.Interface, err = local.New(file); err != nil {
			return nil, err
		}
		return f, f.ReloadConfig(context.Background(), cloudprovider.ConfigChange{Config: config})
	}})
}

func (f *follower) ReloadConfig(_ context.Context, change cloudprovider.ConfigChange) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	content, err := io.ReadAll(change.Config)
	text := string(content)
	switch {
	case text == "malformed":
		return errors.New("line 1: wrong\nline 2: wrong too")
	case text == "fatal":
		panic("a bug")
	case text == "early" && f.patience > 0:
		f.patience--
		return errors.New("a file is missing")
	case change.CredentialsOnly:
		text = "credentials of " + text
	}
	f.taken = append(f.taken, text)
	return err
}

func (f *follower) waitFor(texts ...string) {
	f.scene.Eventually(fmt.Sprintf("the provider has had %q", texts), func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		return clt.Same(f.taken, texts)
	})
}

func secretArgs(s *clt.Scene, more ...string) []string {
	return s.Args("cloud-node", append([]string{"--cloud-config=", "--cloud-config-secret-name=cloud"}, more...)...)
}

func configSecret(key, text string) *v1.Secret {
	return &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cloud"}, Data: map[string][]byte{key: []byte(text)}}
}

func TestLeaderAndStandbyFollowASecretAndKeepTheLastGoodText(t *testing.T) {
	s := clt.New(t)
	secrets := s.Client.CoreV1().Secrets(metav1.NamespaceDefault)
	update := func(key, text string) {
		looptest.Must(secrets.Update(t.Context(), configSecret(key, text), metav1.UpdateOptions{}))(t)
	}
	holder := func() string {
		return *looptest.Must(s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "cloud-controller-manager", metav1.GetOptions{}))(t).Spec.HolderIdentity
	}
	looptest.Must(secrets.Create(t.Context(), configSecret("conf", "\ufeffone\r\n"), metav1.CreateOptions{}))(t)
	args := secretArgs(s, "--cloud-config-secret-namespace=default", "--cloud-config-key=conf", "--enable-dynamic-reloading", "--leader-elect")
	leader, standby := &follower{scene: s}, &follower{scene: s}
	p := s.Start(leader.command, args...)
	first := holder()
	other := s.Launch(standby.command, nil, args...)
	standby.waitFor("one\n")

	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: looptest.Prefix + "cloud-controller-manager"}
	for _, wider := range access.Expand(metav1.NamespaceDefault, access.Rule("", "secrets", "get", "another"), access.Rule("", "secrets", "list watch")) {
		if manifest.Allowed(t.Context(), s.Client, account, wider) == nil {
			t.Errorf("the manager may %v", wider)
		}
	}

	update("conf", "two")
	leader.waitFor("one\n", "two")
	standby.waitFor("one\n", "two")
	s.AssertEvent("cloud", "CloudConfigReloaded")
	other.Stop()

	update("conf", "malformed")
	s.AssertEvent("cloud", "CloudConfigRefused", "Keeping the last good configuration: line 1: wrong; line 2: wrong too")
	s.WaitForMetric(p, staleMetric, 1)
	update("conf", "two")
	s.WaitForMetric(p, staleMetric, 0)
	update("conf", "fatal")
	s.AssertEvent("cloud", "CloudConfigRefused", "the provider panicked")
	update("config", "elsewhere")
	s.AssertEvent("cloud", "CloudConfigRefused", "the Secret has no such key", `did you mean "config"?`)
	s.Check(secrets.Delete(t.Context(), "cloud", metav1.DeleteOptions{}))
	s.AssertEvent("cloud", "CloudConfigRefused", "the Secret does not exist")
	looptest.Must(p.Get("/readyz"))(t)

	looptest.Must(secrets.Create(t.Context(), configSecret("conf", "three"), metav1.CreateOptions{}))(t)
	leader.waitFor("one\n", "two", "three")
	s.WaitForMetric(p, staleMetric, 0)
	s.Check(errors.Join(clt.Same(holder(), first), clt.Same(strings.Count(p.Logs(), "Colour is ignored"), 3)))
}

func TestARefusedTextIsOfferedAgainAndReportedOnce(t *testing.T) {
	s := clt.New(t)
	secrets := s.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	looptest.Must(secrets.Create(t.Context(), configSecret("cloud-config", "one"), metav1.CreateOptions{}))(t)
	f := &follower{scene: s, patience: 2}
	p := s.Start(f.command, secretArgs(s)...)
	refusals := s.Metric(p, refusedMetric)
	looptest.Must(secrets.Update(t.Context(), configSecret("cloud-config", "early"), metav1.UpdateOptions{}))(t)
	f.waitFor("one", "credentials of early")
	s.Check(errors.Join(clt.Same(s.Metric(p, refusedMetric), refusals+1), clt.Same(strings.Count(p.Logs(), "a file is missing"), 1)))
}

func TestAMountedFilesCredentialsAreFollowedWithNoFlag(t *testing.T) {
	s := clt.New(t)
	mount := t.TempDir()
	// The kubelet swaps a link to the folder, and never touches the file's own name.
	swap := func(text string) {
		folder := t.TempDir()
		s.Check(errors.Join(os.WriteFile(filepath.Join(folder, "conf"), []byte(text), 0o600),
			os.Symlink(folder, filepath.Join(mount, "..next")), os.Rename(filepath.Join(mount, "..next"), filepath.Join(mount, "..data"))))
	}
	swap("one")
	s.Check(os.Symlink("..data/conf", filepath.Join(mount, "conf")))
	f := &follower{scene: s}
	// With a file, the Secret is neither read nor granted.
	p := s.Start(f.command, secretArgs(s, "--cloud-config="+filepath.Join(mount, "conf"))...)
	swap("\xff")
	s.WaitForMetric(p, staleMetric, 1)
	swap("two")
	f.waitFor("one", "credentials of two")
	s.WaitForMetric(p, staleMetric, 0)
	for _, line := range []string{"Keeping the last good configuration", "not UTF-8", "since --cloud-config is set"} {
		s.Check(clt.Same(strings.Count(p.Logs(), line), 1))
	}
}

func TestASecretThatCannotBeWatchedIsReported(t *testing.T) {
	s := clt.New(t)
	looptest.Must(s.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(t.Context(), configSecret("cloud-config", "one"), metav1.CreateOptions{}))(t)
	s.Install("reader", append(clt.AWSRole(), access.Rule("", "secrets", "get", "cloud"), access.Rule("", "namespaces", "get"))...)
	p := s.StartAs("reader", (&follower{scene: s}).command, secretArgs(s)...)
	s.AssertEvent("cloud", "CloudConfigRefused", "may not list and watch the Secret")
	s.WaitForMetric(p, staleMetric, 1)
	p.Stop()
	p.TakeDenials()
}

func TestAnyProviderStartsFromASecretOrSaysWhatIsWrongWithIt(t *testing.T) {
	s := clt.New(t)
	wantFailure := func(want string, more ...string) {
		t.Helper()
		if err := s.Launch(s.Command, nil, secretArgs(s, more...)...).Wait(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the manager ended with %v, want %s", err, want)
		}
	}
	wantFailure("key cloud-config of the Secret kube-system/cloud: the Secret does not exist")
	secret := configSecret("cloud-config", string(looptest.Must(os.ReadFile(s.Cloud.ConfigPath))(t)))
	secret.Data["wrong"] = []byte("colour: blue")
	looptest.Must(s.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	wantFailure(`the Secret has no such key`, "--cloud-config-key=cloudconfig")
	wantFailure("key wrong of the Secret kube-system/cloud: the local provider's config: line 1: colour: unknown field", "--cloud-config-key=wrong")
	p := s.Run("cloud-node", "--cloud-config=", "--cloud-config-secret-name=cloud", "--enable-dynamic-reloading")
	s.Check(clt.Same(strings.Contains(p.Logs(), "the provider reads its configuration only at start-up"), true))
}

func TestCheckConfigSaysThatItReadsNoSecret(t *testing.T) {
	vendor := ccm.Provider{Name: "vendor", CheckConfig: warnOfColour(errors.New("wrong"))}
	if got := checkConfig(t, vendor, "", "--cloud-config=", "--cloud-config-secret-name=cloud"); got.Code != 0 || !strings.Contains(got.Out, "kube-system/cloud was not checked") {
		t.Errorf("got %+v", got)
	}
	want := refused("1 mistake", `--cloud-config-secret-name "kube-system/cloud" is not valid: give the name alone, in lower case`)
	if got := checkConfig(t, vendor, "", "--cloud-config=", "--cloud-config-secret-name=kube-system/cloud"); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestTheOfficialAzureManagersOwnFlagsKeepTheirMeaning(t *testing.T) {
	const grace = "--node-instance-not-found-grace-period-in-seconds="
	for arg, want := range map[string][2]string{
		"--node-filter-requirements=pool=a": {"node-selector", "pool=a"},
		"--log-format=json":                 {"logging-format", "json"},
		grace + "600":                       {"node-deletion-min-age", "10m0s"},
		grace + "0":                         {"node-deletion-min-age", "3m0s"},
	} {
		flags := ccm.NewCommand().PersistentFlags()
		if err := flags.Parse([]string{arg}); err != nil || flags.Lookup(want[0]).Value.String() != want[1] {
			t.Errorf("%s gives --%s=%s, %v", arg, want[0], flags.Lookup(want[0]).Value, err)
		}
	}
}
