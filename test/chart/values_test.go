package chart_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
)

func TestLint(t *testing.T) {
	for _, values := range [][]string{{"--set=provider=aws"}, {"--set=provider=azure"}, {"--set=provider=local"}, everything()} {
		if output, err := helm(t, append([]string{"lint", "--strict", "--kube-version=" + programs.KubernetesVersion, chart}, values...)...); err != nil {
			t.Errorf("%v: %v\n%s", values, err, output)
		}
	}
}

func TestAMistakeNamesItsValue(t *testing.T) {
	for set, want := range map[string]string{
		"provider=":                     "provider is required: add --set provider=aws",
		"provider=null":                 "provider is required",
		"provider=gce":                  `provider: "gce" is not one of aws, azure, local`,
		"image.pullPolicy=sometimes":    `image.pullPolicy: "sometimes" is not one of Always, IfNotPresent, Never`,
		"clusterCidr=10.244.0.0/16":     "'clusterCidr' not allowed",
		"volumes.enable=false":          "'enable' not allowed",
		"clusterCIDR=10.244.0.0":        "'/clusterCIDR'",
		"configureCloudRoutes=true":     "clusterCIDR is required with configureCloudRoutes",
		"name=Prod":                     "'/name'",
		"image.tag=a b":                 "'/image/tag'",
		"image.registry=https://a":      "'/image/registry'",
		"port=443":                      "'/port'",
		"port=10278":                    "port and volumes.nodePlugin.port are equal",
		"apiServer.host=https://api":    "leave out https://",
		"apiServer.host=10.0.0.1:6443":  "put the port in apiServer.port",
		"cloudConfig.hostPath=relative": "'/cloudConfig/hostPath'",

		"volumes.storageClass.reclaimPolicy=Recycle": `volumes.storageClass.reclaimPolicy: "Recycle" is not one of Delete, Retain`,

		"extraEnv[0].name=KUBERNETES_SERVICE_HOST": "extraEnv: the chart decides KUBERNETES_SERVICE_HOST: set apiServer.host",
		"extraEnv[0].name=KUBERNETES_SERVICE_PORT": "extraEnv: the chart decides KUBERNETES_SERVICE_PORT: set apiServer.port",

		"controllers={tagging}":                        "the tagging loop needs --tags: add --tags=KEY=VALUE to extraArgs",
		"controllers={tagging},extraArgs={--tags=a=b}": "the tagging loop needs --resources: add --resources=instance to extraArgs",

		"cloudConfig.contents=a,cloudConfig.hostPath=/b": "set only one of contents, secretName and hostPath",

		"dashboard.port=443":                          "'/dashboard/port'",
		"dashboard.enabled=true,dashboard.port=10258": "dashboard.port and port are equal",
		"dashboard.enabled=true,dashboard.port=10278": "dashboard.port and volumes.nodePlugin.port are equal",
		"extraArgs={--dashboard-port=10288}":          "the chart decides --dashboard-port: set dashboard.enabled",

		"controllers={servise}": `"servise" is no loop: use one of cloud-node-controller, `,
		"controllers={-volume}": "set volumes.enabled",

		"volumes.enabled=false,controllers={-cloud-node,-cloud-node-lifecycle,-route,-service,-orphan}": "turns every loop off",

		"extraArgs={--v 2}":                      "extraArgs[0] is not one flag",
		"extraArgs={--v,2}":                      "'/extraArgs/1'",
		"extraArgs={--leader-elect=false}":       "the chart decides --leader-elect:",
		"extraArgs={--cluster_cidr=10.0.0.0/16}": "the chart decides --cluster-cidr: set clusterCIDR",
		"extraArgs={--controllers=tagging}":      "the chart decides --controllers: set controllers",
	} {
		t.Run(set, func(t *testing.T) {
			_, err := template(t, "--set="+set)
			wantFailure(t, err, want)
		})
	}
	_, err := template(t, "--set-file=cloudConfig.contents="+write(t, strings.Repeat("#", 1<<20+1)))
	wantFailure(t, err, "over 1 MiB")
}

func TestOtherSpellingsGiveTheSameObjects(t *testing.T) {
	for other, clean := range map[string]string{
		"provider=AWS":                              "provider=aws",
		"provider=Azure":                            "provider=azure",
		"provider=Local":                            "provider=local",
		"image.pullPolicy=always":                   "image.pullPolicy=Always",
		"controllers={-Service}":                    "controllers={-service}",
		"controllers={-route,*}":                    "controllers={-route}",
		"volumes.storageClass.reclaimPolicy=RETAIN": "volumes.storageClass.reclaimPolicy=Retain",
	} {
		t.Run(other, func(t *testing.T) {
			if diff := cmp.Diff(render(t, "--set="+clean), render(t, "--set="+other)); diff != "" {
				t.Errorf("(-%s +%s):\n%s", clean, other, diff)
			}
		})
	}
}

func TestRoutesFollowTheClusterCIDR(t *testing.T) {
	for set, want := range map[string]string{
		"clusterCIDR=":              "false",
		"clusterCIDR=10.244.0.0/16": "true",
		"clusterCIDR=10.244.0.0/16,configureCloudRoutes=true":  "true",
		"clusterCIDR=10.244.0.0/16,configureCloudRoutes=false": "false",
	} {
		wantText(t, strings.Join(render(t, "--set="+set).pod(t, cloudManager).Containers[0].Args, " "), "--configure-cloud-routes="+want)
	}
}

func TestTheAPIServersAddressCanBeSet(t *testing.T) {
	for host, want := range map[string]string{"api.example.com": "api.example.com", "10.0.0.1": "10.0.0.1", "fd00::1": "fd00::1", "[fd00::1]": "fd00::1"} {
		got := environment(render(t, "--set-literal=apiServer.host="+host).pod(t, cloudManager))
		if diff := cmp.Diff(map[string]string{"KUBERNETES_SERVICE_HOST": want, "KUBERNETES_SERVICE_PORT": "6443"}, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", host, diff)
		}
	}
}

func TestAChangeOfConfigRollsOnlyTheManager(t *testing.T) {
	before, again, after := render(t, "--set=cloudConfig.contents=a"), renderAfresh(t, "--set=cloudConfig.contents=a"), render(t, "--set=cloudConfig.contents=b")
	if diff := cmp.Diff(before, again); diff != "" {
		t.Errorf("the same values gave other objects:\n%s", diff)
	}
	for component, want := range map[string]bool{cloudManager: true, nodePlugin: false} {
		if rolls := !cmp.Equal(before.daemonSet(t, component), after.daemonSet(t, component)); rolls != want {
			t.Errorf("%s rolls: %t, want %t", component, rolls, want)
		}
	}
}

func TestTheStorageObjectsNameOneDriver(t *testing.T) {
	for provider, driver := range map[string]string{"aws": "ebs.tropopause.dev", "azure": "disk.tropopause.dev", "local": "local.tropopause.dev"} {
		all := render(t, "--set=provider="+provider)
		find[storagev1.CSIDriver](t, all, "CSIDriver", driver)
		wantText(t, strings.Join(all.pod(t, nodePlugin).Containers[0].Args, " "), "--driver="+driver)
		wantText(t, strings.Join(all.pod(t, cloudManager).Containers[0].Args, " "), "cloud-volume-controller")
		if class := find[storagev1.StorageClass](t, all, "StorageClass", "tropopause"); class.Provisioner != driver || len(class.Annotations) > 0 {
			t.Errorf("want a class of %s that is not the default: %v", driver, &class)
		}
	}
	want := map[string]string{"encrypted": "true", "iops": "16000", "tagSpecification_1": "team={{ .PVCNamespace }}"}
	if diff := cmp.Diff(want, find[storagev1.StorageClass](t, render(t, everything()...), "StorageClass", "east").Parameters); diff != "" {
		t.Errorf("parameters (-want +got):\n%s", diff)
	}
	if text := looptest.Must(template(t, "--set=volumes.enabled=false"))(t); strings.Contains(strings.ToLower(text), "volume-") || strings.Contains(text, "storage.k8s.io") {
		t.Errorf("something of volumes is left:\n%s", text)
	}
}

func TestTwoNamesShareNoObject(t *testing.T) {
	west := render(t, append(everything(), "--set=name=west,provider=local")...)
	if shared := render(t, everything()...).names().Intersection(west.names()); shared.Len() > 0 {
		t.Errorf("both have %v", sets.List(shared))
	}
}

func TestThePlainManifestsAreTheChartsDefaults(t *testing.T) {
	for _, provider := range []string{"aws", "azure", "local"} {
		if diff := cmp.Diff(render(t, "--set=provider="+provider), parse(t, read(t, "deploy/manifests/"+provider+".yaml"))); diff != "" {
			t.Errorf("%s: run make generate (-chart +manifest):\n%s", provider, diff)
		}
	}
}
