package coremanager

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/programs"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func command() *cobra.Command { return manager.NewCommand(Declare()) }

func invoke(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	cmd := command()
	cmd.SetOut(&out)
	cmd.SetArgs(args)
	// With a logger of its own, the command leaves the process's logging alone.
	err := cmd.ExecuteContext(logr.NewContext(t.Context(), logr.Discard()))
	return strings.TrimSpace(out.String()), err
}

func stockProgram(t *testing.T) string {
	t.Helper()
	return looptest.Must(programs.Find(t.Context(), "kube-controller-manager", t.Output()))(t)
}

func stockHelp(t *testing.T) string {
	t.Helper()
	return string(looptest.Must(exec.CommandContext(t.Context(), stockProgram(t), "--help").Output())(t))
}

func TestEveryStockFlagTakesItsStockDefault(t *testing.T) {
	flags := regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?--([a-z0-9-]+)( \w)?.*?(?:\(default "?\[?([^()]*?)\]?"?\))?$`).FindAllStringSubmatch(stockHelp(t), -1)
	if len(flags) < 100 {
		t.Fatalf("the stock help has only %d flags", len(flags))
	}
	cmd := command()
	for _, match := range flags {
		name, isSwitch, value := match[1], match[2] == "", match[3]
		flag := cmd.PersistentFlags().Lookup(name)
		switch {
		case name == "help" || name == "version":
		case flag == nil:
			t.Errorf("--%s is unknown", name)
		case isSwitch != (flag.NoOptDefVal != ""):
			t.Errorf("--%s needs a value in only one of the managers", name)
		case value != "":
			if err := flag.Value.Set(value); err != nil {
				t.Errorf("--%s=%s: %v", name, value, err)
			}
		}
	}
}

func TestEveryStockFeatureGateIsAccepted(t *testing.T) {
	gates := regexp.MustCompile(`(kube:\w+)=true\|false \(\w+ - default=(\w+)\)`).FindAllStringSubmatch(stockHelp(t), -1)
	if len(gates) < 100 {
		t.Fatalf("the stock help has only %d gates", len(gates))
	}
	// The libraries' gates belong to the process, so the stock defaults are set in another.
	if os.Getenv("SET_GATES") == "" {
		child := exec.CommandContext(t.Context(), looptest.Must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "SET_GATES=true")
		if output, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		return
	}
	flag := command().PersistentFlags().Lookup("feature-gates")
	for _, gate := range gates {
		if err := flag.Value.Set(gate[1] + "=" + gate[2]); err != nil {
			t.Error(err)
		}
	}
}

func TestTheStockControllersAreThoseOfTheStockProgram(t *testing.T) {
	want := strings.Split(regexp.MustCompile(`All controllers: (.*)`).FindStringSubmatch(stockHelp(t))[1], ", ")
	m := Declare()
	aliases := map[string][]string{}
	var got []string
	for _, stock := range m.StockControllers {
		got, aliases[stock.Name] = append(got, stock.Name), stock.Aliases
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	// The complement could not turn off a loop that has another name here.
	for _, c := range m.Controllers {
		if stock, known := aliases[c.Name]; !known || !slices.Equal(stock, c.Aliases) {
			t.Errorf("%s, also called %q, has other names in the stock manager: %q", c.Name, c.Aliases, stock)
		}
	}
}

func TestTheStockLeaseNeedsConsent(t *testing.T) {
	const refused = `the lease kube-system/kube-controller-manager .*job-controller.* complement.*--leader-elect-resource-name.*--allow-uncovered-controllers`
	// A command line that passes the guard stops at the next check.
	const passed = `^--kubeconfig: .*absent`
	for args, want := range map[string]string{
		"": passed,
		"--controllers=*,bootstrapsigner,tokencleaner":              passed,
		"--controllers=*,-job":                                      refused,
		"--controllers=*,-namespace":                                `\(namespace-controller\)`,
		"--controllers=job --allow-uncovered-controllers":           passed,
		"--controllers=job --leader-elect=false":                    passed,
		"--controllers=job --leader-elect-resource-name=tropopause": passed,
	} {
		_, err := invoke(t, append(strings.Fields(args), "--kubeconfig="+filepath.Join(t.TempDir(), "absent"))...)
		if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%q gives %v, want %s", args, err, want)
		}
	}
}

func TestTheComplementOfACommandLine(t *testing.T) {
	migration := func(component string) string {
		path := filepath.Join(t.TempDir(), "migration.yaml")
		text := "{apiVersion: controllermanager.config.k8s.io/v1, kind: LeaderMigrationConfiguration, leaderName: moving, " +
			"controllerLeaders: [{name: nodeipam, component: '" + component + "'}]}"
		looptest.Must(0, os.WriteFile(path, []byte(text), 0o600))(t)
		return " --enable-leader-migration --leader-migration-config=" + path
	}
	for args, want := range map[string]string{
		"--controllers=nodeipam,namespace":                                       `^\*,-namespace-controller,-node-ipam-controller$`,
		"--controllers=-nodeipam,node-ipam-controller":                           `^\*$`,
		"--controllers=selinux-warning-controller,-svm":                          `^\*,selinux-warning-controller$`,
		"--controllers=nodeipam --enable-leader-migration":                       `^\*,-node-ipam-controller$`,
		"--controllers=nodeipam" + migration("another-manager"):                  `^\*,-node-ipam-controller$`,
		"--controllers=nodeipam" + migration("*"):                                `node-ipam-controller under the lease moving`,
		"--feature-gates=SeparateTaintEvictionController=false":                  `runs taint-eviction-controller inside another`,
		"--controllers=-job --feature-gates=HPAScaleToZero=false":                `^\*$`,
		"--feature-gates=HPAScaleToZero":                                         `write NAME=true or NAME=false`,
		"--controllers=*,tokencleaner --controllers=deployment":                  `deployment does not replace the other --controllers`,
		"--controllers=replicaset --controllers=*":                               `replicaset does not replace the other --controllers`,
		"--controllers=* --controllers=-deployment --controllers=tokencleaner":   `^\*,.*-daemonset-controller,-disruption-controller,-endpoints-controller,.*,-token-cleaner-controller$`,
		"--controllers=deployment --controllers=replicaset --node-sync-period=0": `^\*,-deployment-controller,-replicaset-controller$`,
		"--controllers=statefullset":                                             `unknown controller "statefullset": did you mean "statefulset"`,
	} {
		got, err := invoke(t, append([]string{"complement"}, strings.Fields(args)...)...)
		if err != nil {
			got = err.Error()
		}
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s gives %s, want %s", args, got, want)
		}
	}
}

func TestTheComplementWarnsOfFlagsThatWouldLeaveLoopsToNobody(t *testing.T) {
	for args, want := range map[string]string{
		"--leader-elect-resource-name=ours":                                `^$`,
		"--allow-uncovered-controllers":                                    `^Warning: with the same lease .* --leader-elect-resource-name\n$`,
		"--leader-elect-resource-name=ours --concurrent-namespace-syncs=0": `^Warning: .* would not start .* --concurrent-namespace-syncs is 0`,
	} {
		var out, warnings bytes.Buffer
		cmd := command()
		cmd.SetOut(&out)
		cmd.SetErr(&warnings)
		cmd.SetArgs(append(strings.Fields(args), "complement", "--controllers=namespace"))
		if err := cmd.ExecuteContext(t.Context()); err != nil || out.String() != "*,-namespace-controller\n" {
			t.Errorf("%s prints %q, %v", args, &out, err)
		}
		if !regexp.MustCompile(want).Match(warnings.Bytes()) {
			t.Errorf("%s warns %q, want %s", args, &warnings, want)
		}
	}
}

func TestThePageOfControllersMatchesTheDeclaration(t *testing.T) {
	page := string(looptest.Must(os.ReadFile("../../docs/core-controllers.md"))(t))
	m, want, got := Declare(), map[string]string{}, map[string]string{}
	for _, stock := range m.StockControllers {
		want[stock.Name] = map[bool]string{true: "Stock only, on by default", false: "Stock only, off by default"}[stock.Default]
	}
	for _, c := range m.Controllers {
		want[c.Name] = "Ours"
	}
	for _, section := range strings.Split(page, "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+-controller)` \\|").FindAllStringSubmatch(section, -1) {
			got[row[1]] += title
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
