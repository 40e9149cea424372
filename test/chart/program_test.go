package chart_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/looptest"
)

const awsConfig = "[Global]\nRegion = eu-west-1\nVPC = vpc-0123456789abcdef0\nKubernetesClusterID = from-the-file\n"

func TestCheckConfigAcceptsThePodsCommandLine(t *testing.T) {
	host := map[string]string{
		"/etc/kubernetes/cloud.conf":       write(t, awsConfig),
		"/run/tropopause/cloud/cloud.yaml": write(t, "socket: /s\ntokenFile: /t\nclusterID: from-the-file\n"),
	}
	ownSecret := parse(t, "---\n{apiVersion: v1, kind: Secret, metadata: {name: mine}, data: {aws.ini: "+encode(awsConfig)+"}}")
	for name, c := range map[string]struct {
		flags []string
		want  string
	}{
		"aws":        {nil, "Found no mistake"},
		"everything": {everything(), "vpc-0123456789abcdef0"},
		"local":      {[]string{"--set=provider=local,clusterCIDR=10.244.0.0/16"}, "from-the-file"},
		"host path":  {[]string{"--set=cloudConfig.hostPath=/etc/kubernetes/cloud.conf"}, "from-the-file"},
		"own Secret": {[]string{"--set=cloudConfig.secretName=mine,cloudConfig.secretKey=aws.ini"}, "from-the-file"},
		"Notepad":    {[]string{"--set-file=cloudConfig.contents=" + write(t, "\ufeff"+strings.ReplaceAll(awsConfig, "\n", "\r\n"))}, "from-the-file"},
	} {
		t.Run(name, func(t *testing.T) {
			all := slices.Concat(render(t, c.flags...), ownSecret)
			args := all.argsOutsideThePod(t, all.pod(t, cloudManager), host)
			wantText(t, looptest.Must(run(t, ours(t, cloudManager), append([]string{"check-config"}, args...)...))(t), c.want)
		})
	}
}

func TestThePluginKnowsItsPodsFlagsAndDriver(t *testing.T) {
	for _, provider := range []string{"aws", "azure", "local"} {
		args := render(t, append(everything(), "--set=provider="+provider)...).pod(t, nodePlugin).Containers[0].Args
		help := looptest.Must(run(t, ours(t, nodePlugin), append(args, "--help")...))(t)
		wantText(t, help, strings.TrimPrefix(args[0], "--driver="))
	}
}

func TestTheRightsAreThoseThatTheProgramAsksFor(t *testing.T) {
	for _, set := range []string{
		"provider=aws",
		"provider=local",
		"provider=azure",
		"provider=azure,cloudConfig.secretName=mine,cloudConfig.secretNamespace=vault",
		"provider=azure,cloudConfig.mountSecret=true",
		"provider=azure,cloudConfig.hostPath=/etc/kubernetes/azure.json,allocateNodeCIDRs=true,clusterCIDR=10.244.0.0/16",
		"volumes.enabled=false",
		"controllers={tagging},extraArgs={--tags=a=b,--resources=instance},name=east,leaseName=east",
		"volumes.enabled=false,controllers={-service,-orphan,-route}",
	} {
		t.Run(set, func(t *testing.T) {
			all := render(t, "--set="+set)
			asked := parse(t, looptest.Must(run(t, ours(t, cloudManager), append([]string{"rbac"}, all.pod(t, cloudManager).Containers[0].Args...)...))(t))
			if diff := cmp.Diff(asked.grants(t), all.grants(t)); diff != "" {
				t.Errorf("rights (-program +chart):\n%s", diff)
			}
			if missing := asked.names().Difference(all.names()); missing.Len() > 0 {
				t.Errorf("the chart lacks %v", sets.List(missing))
			}
		})
	}
}

func TestTheChartSharesNothingWithACoreManager(t *testing.T) {
	names := render(t, append(everything(), "--set=name=tropopause,provider=azure,allocateNodeCIDRs=true")...).names()
	for _, prefix := range []string{"", "tropopause-"} {
		core := parse(t, looptest.Must(run(t, ours(t, coreManager), "rbac", "--service-account-prefix="+prefix))(t))
		if shared := names.Intersection(core.names()); len(core) == 0 || shared.Len() > 0 {
			t.Errorf("of the %d objects with the prefix %q, the chart has %v", len(core), prefix, sets.List(shared))
		}
	}
}
