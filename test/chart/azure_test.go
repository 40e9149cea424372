package chart_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	azure       = "--set=provider=azure"
	azureFile   = "/etc/kubernetes/azure.json"
	azureClient = "33333333-3333-3333-3333-333333333333"
	azureConfig = `{
  "tenantId": "11111111-1111-1111-1111-111111111111", "subscriptionId": "22222222-2222-2222-2222-222222222222",
  "resourceGroup": "from-the-file", "location": "westeurope", "useManagedIdentityExtension": true,
  "vnetName": "net", "subnetName": "nodes", "securityGroupName": "nodes", "routeTableName": "pods"
}`
)

func commandLine(pod v1.PodSpec) string { return strings.Join(pod.Containers[0].Args, " ") + " " }

func TestAMistakeForAzureNamesItsValue(t *testing.T) {
	for set, want := range map[string]string{
		"clusterName=a b":                        "'/clusterName'",
		"extraArgs={--cluster-name=prod}":        "the chart decides --cluster-name: set clusterName",
		"extraArgs={--allocate-node-cidrs}":      "set allocateNodeCIDRs",
		"extraArgs={--cloud-config-key=a}":       "set cloudConfig.secretKey",
		"extraArgs={--enable-dynamic-reloading}": "it is always on",
		"controllers={node-ipam}":                "set allocateNodeCIDRs",
		"allocateNodeCIDRs=true":                 "clusterCIDR is required with allocateNodeCIDRs",
		"cloudConfig.readAsRoot=true":            "only for cloudConfig.hostPath",

		"cloudConfig.secretNamespace=vault,cloudConfig.mountSecret=true": "put a Secret to be mounted in kube-system",

		"azure.workloadIdentity.clientID=me":                                              "'/azure/workloadIdentity/clientID'",
		"azure.workloadIdentity.clientID=" + azureClient:                                  "set azure.workloadIdentity.enabled=true",
		"azure.workloadIdentity.enabled=true,extraEnv[0].name=AZURE_FEDERATED_TOKEN_FILE": "the chart decides AZURE_FEDERATED_TOKEN_FILE",

		"provider=aws,allocateNodeCIDRs=true,clusterCIDR=10.244.0.0/16": "give the core manager --allocate-node-cidrs",
		"provider=aws,azure.workloadIdentity.enabled=true":              "only for provider=azure",
		"provider=aws,clusterName=a,extraArgs={--cluster-name=b}":       "set clusterName",
	} {
		t.Run(set, func(t *testing.T) {
			_, err := template(t, azure, "--set="+set)
			wantFailure(t, err, want)
		})
	}
}

func TestCheckConfigReadsAzureJSONFromEachMount(t *testing.T) {
	file := write(t, azureConfig)
	ownSecret := parse(t, "---\n{apiVersion: v1, kind: Secret, metadata: {name: azure-cloud-provider}, data: {cloud-config: "+encode(azureConfig)+"}}")
	for _, source := range []string{
		"--set=cloudConfig.hostPath=" + azureFile,
		"--set-file=cloudConfig.contents=" + file,
		"--set=cloudConfig.mountSecret=true",
	} {
		all := slices.Concat(render(t, azure, source, "--set=clusterName=prod,allocateNodeCIDRs=true,clusterCIDR=10.244.0.0/16"), ownSecret)
		args := all.argsOutsideThePod(t, all.pod(t, cloudManager), map[string]string{azureFile: file})
		wantText(t, looptest.Must(run(t, ours(t, cloudManager), append([]string{"check-config"}, args...)...))(t), "from-the-file", "Found no mistake")
		if grants := strings.Join(all.grants(t), "\n"); strings.Contains(grants, "secrets") {
			t.Errorf("with %s the manager may read a Secret:\n%s", source, grants)
		}
	}
}

func TestAFollowedSecretIsTheOnlyOneThatCanBeRead(t *testing.T) {
	for set, want := range map[string]struct{ namespace, name, key string }{
		"": {"kube-system", "azure-cloud-provider", "cloud-config"},
		"cloudConfig.secretNamespace=vault,cloudConfig.secretName=mine,cloudConfig.secretKey=azure.json": {"vault", "mine", "azure.json"},
	} {
		all := render(t, azure, "--set="+set)
		pod := all.pod(t, cloudManager)
		wantText(t, commandLine(pod), "--enable-dynamic-reloading ",
			"--cloud-config-secret-namespace="+want.namespace+" ", "--cloud-config-secret-name="+want.name+" ", "--cloud-config-key="+want.key+" ")
		if strings.Contains(commandLine(pod), "--cloud-config=") || len(pod.Volumes) > 0 {
			t.Errorf("%s: a file would win over the Secret: %s", set, commandLine(pod))
		}
		var rights []string
		for _, object := range all {
			if !strings.HasSuffix(object.GetKind(), "Role") {
				continue
			}
			for _, rule := range find[rbacv1.Role](t, objects{object}, object.GetKind(), object.GetName()).Rules {
				if slices.Contains(rule.Resources, "secrets") {
					rights = append(rights, fmt.Sprint(object.GetNamespace(), rule.ResourceNames, rule.Verbs))
				}
			}
		}
		if diff := cmp.Diff([]string{want.namespace + "[" + want.name + "] [get list watch]"}, rights); diff != "" {
			t.Errorf("%s (-want +got):\n%s", set, diff)
		}
	}
}

func TestOnlyAFileOfRootsMakesTheManagerRoot(t *testing.T) {
	for root, want := range map[bool]int64{false: 65532, true: 0} {
		pod := render(t, azure, fmt.Sprintf("--set=cloudConfig.hostPath=%s,cloudConfig.readAsRoot=%t", azureFile, root)).pod(t, cloudManager)
		if context := pod.SecurityContext; *context.RunAsUser != want || *context.RunAsNonRoot == root {
			t.Errorf("with readAsRoot=%t: %v", root, context)
		}
	}
}

func TestWorkloadIdentityNeedsNoWebhook(t *testing.T) {
	pod := render(t, azure, "--set=azure.workloadIdentity.enabled=true,azure.workloadIdentity.clientID="+azureClient).pod(t, cloudManager)
	mount, volume := pod.Containers[0].VolumeMounts[0], pod.Volumes[0]
	token := volume.Projected.Sources[0].ServiceAccountToken
	if mount.Name != volume.Name || token.Audience != "api://AzureADTokenExchange" {
		t.Errorf("want a mounted token for Azure: %v, %v", &mount, &volume)
	}
	want := map[string]string{"AZURE_FEDERATED_TOKEN_FILE": path.Join(mount.MountPath, token.Path), "AZURE_CLIENT_ID": azureClient}
	if diff := cmp.Diff(want, environment(pod)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyAzureAllocatesPodRangesAndOnlyWhenAsked(t *testing.T) {
	const loop = "cloud-node-ipam-controller"
	for set, want := range map[string]bool{
		"provider=azure":                                 false,
		"provider=azure,allocateNodeCIDRs=true":          true,
		"provider=aws,extraArgs={--allocate-node-cidrs}": false,
	} {
		line := commandLine(render(t, "--set=clusterCIDR=10.244.0.0/16,"+set).pod(t, cloudManager))
		if got := strings.Contains(line, loop) && strings.Contains(line, "--allocate-node-cidrs "); got != want {
			t.Errorf("%s allocates: %t, want %t", set, got, want)
		}
	}
	// Without the chart, the official command line has *.
	for provider, want := range map[string]bool{"azure": true, "aws": false, "local": false} {
		roles := looptest.Must(run(t, ours(t, cloudManager), "rbac", "--cloud-provider="+provider, "--controllers=*,-cloud-node", "--allocate-node-cidrs"))(t)
		if got := strings.Contains(roles, loop); got != want {
			t.Errorf("the program has the loop for %s: %t, want %t", provider, got, want)
		}
	}
}

// officialAzure is a workload of the official chart, cut down to what ours looks at.
func officialAzure(kind, name, container string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: %s, namespace: kube-system}
spec:
  selector: {matchLabels: {app: official}}
  template:
    metadata: {labels: {app: official}}
    spec: {containers: [{name: main, %s}]}`, kind, name, container)
}

func TestTheClusterNameMustBeThatOfTheRunningManager(t *testing.T) {
	c := newCluster(t)
	tryWith := func(name string) error {
		_, err := template(t, azure, "--dry-run=server", "--kubeconfig="+c.kubeconfig, "--set=clusterName="+name)
		return err
	}
	for container, name := range map[string]string{
		`image: other, args: [--cloud-provider=azure, --cluster-name=old, --cluster-name=prod]`: "prod",
		`image: azure-cloud-controller-manager, command: [manager, --cluster-name, prod]`:       "prod",
		`image: other, command: [sh, -c, 'manager --cloud-provider=azure --cluster-name="a"']`:  "a",
		`image: azure-cloud-controller-manager`:                                                 "kubernetes",
		`image: azure-cloud-controller-manager, args: ["--cluster-name=$(NAME)"]`:               "",
		`image: other, args: [--cloud-provider=aws, --cluster-name=prod]`:                       "",
	} {
		c.apply(officialAzure("Deployment", cloudManager, container))
		if name != "" {
			wantFailure(t, tryWith("wrong"), "the Deployment kube-system/"+cloudManager, "set clusterName="+name)
		}
		if err := tryWith(name); err != nil {
			t.Errorf("%s: %v", container, err)
		}
	}
	c.kubectl("--namespace=kube-system", "delete", "deployment", cloudManager)

	c.apply("---\n{apiVersion: v1, kind: Pod, metadata: {name: static, namespace: kube-system}, spec: {containers: [{name: main, image: azure-cloud-controller-manager}]}}")
	wantFailure(t, tryWith("prod"), "the Pod kube-system/static")
	c.kubectl("--namespace=kube-system", "delete", "pod", "static")

	defer c.uninstall()
	c.deploy(azure, "--set=clusterName=prod")
	wantText(t, commandLine(c.manager().Spec.Template.Spec), "--cluster-name=prod ")
	wantFailure(t, tryWith(""), "the DaemonSet kube-system/tropopause-"+cloudManager, "set clusterName=prod")
}

func TestTheNotesWarnUnlessExactlyOneThingInitialisesNodes(t *testing.T) {
	c := newCluster(t)
	const twice, nobody = "cloud-node-manager initialises Nodes too", "new ones stay tainted"
	check := func(controllers, want string) {
		t.Helper()
		_, notes, _ := strings.Cut(c.deploy(azure, "--dry-run=server", "--set=controllers={"+controllers+"}"), "NOTES:")
		wantText(t, notes, "the Secret kube-system/azure-cloud-provider was not found", "set clusterName")
		for _, warning := range []string{twice, nobody} {
			if got := strings.Contains(notes, warning); got != (warning == want) {
				t.Errorf("with %s the notes say %q: %t", controllers, warning, got)
			}
		}
	}
	check("*", "")
	check("*,-cloud-node", nobody)
	c.apply(officialAzure("DaemonSet", "cloud-node-manager", "image: azure-cloud-node-manager"))
	check("*", twice)
	check("*,-cloud-node", "")
}

func TestTheManualsWayToAzureAndBack(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	const page = "docs/azure/migration.md"
	c.apply(officialAzure("Deployment", cloudManager, "image: azure-cloud-controller-manager, args: [--cluster-name=prod]"))
	upgrade := func(section string) string {
		t.Helper()
		_, command, _ := strings.Cut(example(t, page, section, "\n```\n"), "helm upgrade ")
		flags := strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(strings.Split(command, "\nkubectl")[0]))
		looptest.Must(c.helm(append([]string{"upgrade", "tropopause", chart}, flags[2:]...)...))(t)
		return commandLine(c.manager().Spec.Template.Spec)
	}

	c.deploy("--values="+write(t, example(t, page, "```yaml\n", "```")), azure)
	wantText(t, commandLine(c.manager().Spec.Template.Spec), "--leader-elect-resource-name=cloud-controller-manager ", "--allocate-node-cidrs ",
		"--controllers=cloud-node-lifecycle-controller,cloud-node-ipam-controller,node-route-controller,")
	wantText(t, upgrade("### 4."), "--controllers=cloud-node-controller,", "--cluster-name=prod ")

	c.kubectl("--namespace=kube-system", "delete", "daemonset", "tropopause-"+cloudManager)
	wantText(t, upgrade("### Keeping volumes"), "--controllers=cloud-volume-controller ", "--leader-elect-resource-name=tropopause-volumes ")
}
