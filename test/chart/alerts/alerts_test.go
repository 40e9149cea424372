// Package alerts_test evaluates the chart's alert rules with promtool.
package alerts_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/programs"
)

const (
	rules     = "../../../deploy/chart/files/alerts.yaml"
	scenarios = "testdata/scenarios.yaml"
)

func TestAlertsFireWhenTheyShouldAndNotBefore(t *testing.T) {
	found, err := programs.System("promtool")
	if err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"check", "rules", rules}, {"test", "rules", scenarios}} {
		if output, err := exec.CommandContext(t.Context(), found["promtool"], args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}

func TestEveryAlertHasScenariosAndAnEntryInTheManual(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(rules), -1)
	if len(alerts) == 0 {
		t.Fatal("found no alert")
	}
	for _, alert := range alerts {
		if strings.Count(read(scenarios), "alertname: "+alert[1]) < 2 {
			t.Errorf("%s needs a scenario in which it fires, and one in which it does not", alert[1])
		}
		if !strings.Contains(read("../../../docs/troubleshooting.md"), alert[1]) {
			t.Errorf("docs/troubleshooting.md does not say what to do about %s", alert[1])
		}
	}
}
