package ccm_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	rbacv1 "k8s.io/api/rbac/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

const noMistake = "Found no mistake. Nothing that takes a request was checked.\n"

// outcome is what a command that ends by itself shows its user.
type outcome struct {
	Out, Err string
	Code     int
}

func execute(providers []ccm.Provider, args ...string) outcome {
	var out, errOut strings.Builder
	cmd := ccm.NewCommand(providers...)
	cmd.SetOut(&out)
	cmd.SetErr(&errOut)
	cmd.SetArgs(args)
	code := ccm.Execute(cmd)
	return outcome{out.String(), errOut.String(), code}
}

func refused(count string, mistakes ...string) outcome {
	return outcome{Err: strings.Join(mistakes, "\n") + "\ncloud-controller-manager: found " + count + "\n", Code: 1}
}

// checkConfig saves the text, and gives the outcome with FILE for its path.
func checkConfig(t *testing.T, provider ccm.Provider, text string, args ...string) outcome {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "FILE")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	provider.New = func(io.Reader) (upstream.Interface, error) {
		t.Error("the provider was opened")
		return nil, errors.New("offline")
	}
	got := execute([]ccm.Provider{provider}, append([]string{"check-config", "--cloud-provider=" + provider.Name, "--cloud-config=" + file}, args...)...)
	got.Out, got.Err = strings.ReplaceAll(got.Out, dir+"/", ""), strings.ReplaceAll(got.Err, dir+"/", "")
	return got
}

func TestCheckConfigShowsTheSettingsOrEveryMistake(t *testing.T) {
	const (
		good      = "socket: /run/cloud.sock\n\ntokenFile: /run/token\nclusterID: demo\n"
		badSocket = "socket must be the absolute path of the cloud's cloud.sock"
		badToken  = "tokenFile must be the absolute path of the cloud's provider.token"
		badID     = "clusterID must be set, to a name that no other cluster in the cloud has"
	)
	accepted := outcome{Out: `SETTING    VALUE            SOURCE
socket     /run/cloud.sock  line 1
tokenFile  /run/token       line 3
clusterID  demo             line 4

` + noMistake}
	windows := strings.ReplaceAll(good, "\n", "\r\n")
	for name, c := range map[string]struct {
		text string
		args []string
		want outcome
	}{
		"clean":        {text: good, want: accepted},
		"BOM and CRLF": {text: "\ufeff" + windows, want: accepted},
		"UTF-16":       {text: looptest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))(t), want: accepted},
		"empty":        {want: refused("3 mistakes", "FILE: "+badSocket, "FILE: "+badToken, "FILE: "+badID)},
		"several mistakes": {text: "socket: cloud.sock\ntokenFile: /a\ntokenfile: /b\nclustrID: hunter2\n", want: refused("4 mistakes",
			"FILE: line 3: tokenFile: already set on line 2; remove one of the two",
			`FILE: line 4: clustrID: unknown field; did you mean "clusterID"?`,
			"FILE: line 1: "+badSocket, "FILE: "+badID)},
		"another syntax": {text: "[Global]\n", want: refused("1 mistake", `FILE: line 1: expected fields, written as "name: value"`)},
		"oversized":      {text: good + strings.Repeat("#", 1<<20), want: refused("1 mistake", "--cloud-config: FILE: the file is larger than the limit of 1 MiB")},
		"binary":         {text: good + "\xff\n", want: refused("1 mistake", "--cloud-config: FILE: line 5: not UTF-8 or UTF-16 text; save the file as UTF-8")},
		"missing":        {args: []string{"--cloud-config=absent.yaml"}, want: refused("1 mistake", "--cloud-config: absent.yaml: no such file or directory")},
		"a directory":    {args: []string{"--cloud-config=."}, want: refused("1 mistake", "--cloud-config: .: is a directory")},
		"no file": {args: []string{"--cloud-config="}, want: refused("1 mistake",
			"--cloud-config: none was given; set --cloud-config to a file with socket, tokenFile and clusterID, such as the one that local-cluster writes")},
		"an unknown provider": {text: good, args: []string{"--cloud-provider=locl"}, want: refused("1 mistake", `--cloud-provider: unknown provider "locl": did you mean "local"?`)},
		"bad flags too": {text: strings.Replace(good, "demo", "", 1), args: []string{"--cloud-sweep-period=0", "--concurrent-node-syncs=-1"}, want: refused("3 mistakes",
			"--concurrent-node-syncs is -1: give a number from 1 to 10000, or 0 for the default",
			"--cloud-sweep-period is 0s: give a positive duration such as 30s", "FILE: line 4: "+badID)},
	} {
		got := checkConfig(t, ccm.Provider{Name: local.Name, CheckConfig: local.CheckConfig}, c.text, c.args...)
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func warnOfColour(err error) cloudprovider.ConfigChecker {
	return func(io.Reader) (cloudprovider.ConfigReport, error) {
		return cloudprovider.ConfigReport{
			Settings: []cloudprovider.Setting{{Name: "Zone", Source: "default"}, {Name: "Path", Value: "a\tb", Source: "line 1"}},
			Warnings: []string{"line 2: Colour is ignored"},
		}, err
	}
}

func TestCheckConfigServesAnyProvider(t *testing.T) {
	const warning = "warning: FILE: line 2: Colour is ignored\n"
	warnedAndRefused := refused("1 mistake", "FILE: line 3: wrong")
	warnedAndRefused.Out = warning
	for name, c := range map[string]struct {
		checker cloudprovider.ConfigChecker
		want    outcome
	}{
		"no checker":          {nil, outcome{Out: "FILE is text of at most 1 MiB. The provider vendor has no offline check, so what it says was not checked.\n" + noMistake}},
		"a warning":           {warnOfColour(nil), outcome{Out: "SETTING  VALUE   SOURCE\nZone     -       default\nPath     \"a\\tb\"  line 1\n\n" + warning + noMistake}},
		"a warning and error": {warnOfColour(errors.New("line 3: wrong")), warnedAndRefused},
		"a panic":             {func(io.Reader) (cloudprovider.ConfigReport, error) { panic("a bug") }, refused("1 mistake", "FILE: the provider panicked: a bug")},
	} {
		if diff := cmp.Diff(c.want, checkConfig(t, ccm.Provider{Name: "vendor", CheckConfig: c.checker}, "anything")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
	if got := checkConfig(t, ccm.Provider{Name: "vendor"}, "\xff"); got.Code != 1 || !strings.Contains(got.Err, "not UTF-8") {
		t.Errorf("with no checker, a binary file gives %+v", got)
	}
	if help := execute(nil, "--help").Out; !strings.Contains(help, "'cloud-controller-manager check-config'") {
		t.Errorf("the help does not mention the command:\n%.500s", help)
	}
}

func TestTheManagerLogsAConfigurationWarningOnce(t *testing.T) {
	s := clt.New(t)
	p := s.Start(func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: local.Name, New: local.New, CheckConfig: warnOfColour(nil)})
	}, s.Args("cloud-node")...)
	if logs := p.Logs(); strings.Count(logs, `file="`+s.Cloud.ConfigPath+`" warning="line 2: Colour is ignored"`) != 1 {
		t.Errorf("the log is:\n%s", logs)
	}
}

func TestRBACFollowsTheProvidersDefaults(t *testing.T) {
	reading := func(resource string) []ccm.Account {
		return []ccm.Account{{Name: "helper", Rules: []rbacv1.PolicyRule{access.Rule("", resource, "get")}}}
	}
	providers := []ccm.Provider{
		{Name: "lean", OffByDefault: []string{"volume", "route"}, Accounts: reading("secrets")},
		{Name: "full", OffByDefault: []string{"node-route-controller"}, Accounts: reading("pods")},
	}
	for args, want := range map[string]string{
		"":                      "cloud-volume-controller secrets pods",
		"--cloud-provider=lean": "secrets",
		"--cloud-provider=full": "cloud-volume-controller pods",
		"--cloud-provider=lean --controllers=*,volume,tagging": "cloud-volume-controller tagging-controller secrets",
	} {
		got := execute(providers, strings.Fields("rbac "+args)...)
		var found []string
		for _, word := range []string{"cloud-volume-controller", "node-route-controller", "tagging-controller", "secrets", "pods"} {
			if strings.Contains(got.Out, word) {
				found = append(found, word)
			}
		}
		// The role, its binding, and the binding's reference.
		if helpers := strings.Count(got.Out, "name: tropopause:helper"); strings.Join(found, " ") != want || helpers != 3 {
			t.Errorf("rbac %s has %q and names the helper's role %d times; want %q and 3. %s", args, found, helpers, want, got.Err)
		}
	}
	got := execute([]ccm.Provider{{Name: "sloppy", OffByDefault: []string{"volumes"}}}, "rbac")
	if got.Code != 1 || !strings.Contains(got.Err, `unknown controller "volumes" in OffByDefault: did you mean "volume"?`) {
		t.Errorf("an unknown name gives %+v", got)
	}
}
