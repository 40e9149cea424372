package chart_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/tropopause/tropopause/internal/looptest"
)

// Helm stores a release's values as JSON, which holds only UTF-8.
func TestAConfigIsRefusedOrSurvivesAnUpgrade(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	utf16 := looptest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(awsConfig))(t)
	for name, config := range map[string]string{
		"UTF-16":  utf16,
		"Notepad": "\ufeff# é\r\n" + strings.ReplaceAll(awsConfig, "\n", "\r\n"),
	} {
		_, err := c.helm("upgrade", "--install", "tropopause", chart, "--set=provider=aws", "--set-file=cloudConfig.contents="+write(t, config))
		if err != nil {
			if name != "UTF-16" {
				t.Fatal(err)
			}
			wantFailure(t, err, "cloudConfig.contents is not UTF-8")
			continue
		}
		looptest.Must(c.helm("upgrade", "tropopause", chart, "--reset-then-reuse-values", "--set=image.tag=v2"))(t)
		if got := c.kubectl("--namespace=kube-system", "get", "secret", "tropopause-cloud-config", `--output=jsonpath={.data.cloud\.conf}`); got != encode(config) {
			t.Errorf("%s: an upgrade changed the config from %s to %s", name, encode(config), got)
		}
	}
}

func TestTheNotesWarnOfWhatMayNotWork(t *testing.T) {
	c := newCluster(t)
	const images, alerts = "No image is published", "TropopauseNoLeader will fire"
	c.serveMonitoringKinds()
	for _, each := range []struct {
		set, text string
		want      bool
	}{
		{"", images, true},
		{"image.registry=registry.example.com", images, false},
		{"monitoring.alerts=true", alerts, true},
		{"monitoring.alerts=true,monitoring.service=true", alerts, false},
	} {
		_, notes, _ := strings.Cut(c.deploy("--dry-run=server", "--set="+each.set), "NOTES:")
		if got := strings.Contains(notes, each.text); got != each.want {
			t.Errorf("with %q the notes say %q: %t, want %t", each.set, each.text, got, each.want)
		}
	}
}

func TestTheManualsWayBackToTheOfficialManagerKeepsOnlyVolumes(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	c.deploy()
	c.kubectl("--namespace=kube-system", "delete", "daemonset", "tropopause-"+cloudManager)
	flags := example(t, "docs/aws/migration.md", "helm upgrade tropopause deploy/chart", "```")
	looptest.Must(c.helm(append([]string{"upgrade", "tropopause", chart}, strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(flags))...)...))(t)
	wantText(t, strings.Join(c.manager().Spec.Template.Spec.Containers[0].Args, " "),
		"--controllers=cloud-volume-controller ", "--leader-elect-resource-name=tropopause-volumes ", "--secure-port=10358")
}

func TestASecondReleaseKeepsItsOwnLease(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	c.deploy()
	defer func() { looptest.Must(c.helm("uninstall", "--ignore-not-found", "east"))(t) }()
	for range 2 {
		looptest.Must(c.helm("upgrade", "--install", "east", chart, "--set=provider=aws,name=east,leaseName=east,port=10358,volumes.enabled=false"))(t)
	}
	c.deploy()
}
