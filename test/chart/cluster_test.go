package chart_test

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/programs"
)

// cluster is an API server with no controllers, and an administrator's tools for it.
type cluster struct {
	*looptest.Env
	t          *testing.T
	kubeconfig string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Env: looptest.New(t), t: t}
	c.kubeconfig = c.kubeconfigOf("installer", "system:masters")
	return c
}

func (c *cluster) kubeconfigOf(user string, groups ...string) string {
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	if err := c.ControlPlane.WriteKubeconfig(path, user, groups...); err != nil {
		c.t.Fatal(err)
	}
	return path
}

func (c *cluster) helm(args ...string) (string, error) {
	c.t.Helper()
	return helm(c.t, append(args, "--kubeconfig="+c.kubeconfig)...)
}

// deploy installs or upgrades the release, and returns its notes.
func (c *cluster) deploy(flags ...string) string {
	c.t.Helper()
	return looptest.Must(c.helm(append([]string{"upgrade", "--install", "tropopause", chart, "--set=provider=aws"}, flags...)...))(c.t)
}

// uninstall must be deferred, since the cluster's own cleanup spares the project's objects.
func (c *cluster) uninstall() {
	c.t.Helper()
	if _, err := c.helm("uninstall", "--ignore-not-found", "tropopause"); err != nil {
		c.t.Error(err)
	}
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	kubectl := looptest.Must(programs.Find(c.t.Context(), "kubectl", os.Stderr))(c.t)
	return looptest.Must(run(c.t, kubectl, append(args, "--kubeconfig="+c.kubeconfig)...))(c.t)
}

func (c *cluster) apply(documents string) {
	c.t.Helper()
	if err := manifest.Apply(c.t.Context(), c.Config, []byte(documents)); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) manager() *appsv1.DaemonSet {
	c.t.Helper()
	return looptest.Must(c.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(c.t.Context(), "tropopause-"+cloudManager, metav1.GetOptions{}))(c.t)
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestInstallUpgradeAndUninstall(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	_, err := c.helm("install", "tropopause", chart)
	wantFailure(t, err, "provider is required")

	wantText(t, looptest.Must(c.helm("install", "tropopause", chart, "--set", "provider=aws"))(t), "through the kubernetes Service")
	if c.deploy(); c.manager().Generation != 1 {
		t.Error("an upgrade that changes nothing rolled the pods")
	}

	for _, set := range []string{"leaseName=other", "leaseName=other,name=other"} {
		_, err = c.helm("upgrade", "tropopause", chart, "--set=provider=aws,"+set)
		wantFailure(t, err, "the running pods use the lease cloud-controller-manager", "delete daemonset tropopause-"+cloudManager)
	}
	_, err = c.helm("upgrade", "tropopause", chart, "--set=provider=aws,image.tag=v2,volumes.storageClass.parameters.type=gp2")
	if wantFailure(t, err, "kubectl delete storageclass tropopause"); c.manager().Generation != 1 {
		t.Error("a refused upgrade changed the DaemonSet")
	}
	c.kubectl("delete", "storageclass", "tropopause")
	for range 2 {
		c.deploy("--set=image.tag=v2,volumes.storageClass.parameters.type=gp2")
	}
	wantText(t, c.kubectl("get", "storageclass", "tropopause", "--output=jsonpath={.parameters}"), "gp2")
	wantText(t, c.manager().Spec.Template.Spec.Containers[0].Image, "localhost/tropopause/cloud-controller-manager:v2")

	// The manual warns that a rollback runs no check, and says what to do first.
	_, err = c.helm("rollback", "tropopause", "1")
	wantFailure(t, err, "StorageClass", "parameters")
	c.kubectl("delete", "storageclass", "tropopause")
	looptest.Must(c.helm("rollback", "tropopause", "1"))(t)
	wantText(t, c.manager().Spec.Template.Spec.Containers[0].Image, ":v0.0.0-dev")
	wantText(t, c.kubectl("get", "storageclass", "tropopause", "--output=jsonpath=[{.parameters}]"), "[]")

	c.uninstall()
	const kinds = "daemonsets,serviceaccounts,secrets,roles,rolebindings,clusterroles,clusterrolebindings,csidrivers,storageclasses"
	if left := c.kubectl("get", kinds, "--all-namespaces", "--selector=app.kubernetes.io/part-of=tropopause", "--output=name"); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
}

func TestFromThePlainManifestsToTheChartAndOut(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	apply := []string{"apply", "--filename=" + root + "/deploy/manifests/aws.yaml"}
	c.kubectl(apply...)
	c.kubectl("--namespace=kube-system", "set", "env", "daemonset/tropopause-"+cloudManager, "KUBERNETES_SERVICE_HOST=api.example.com")
	if c.kubectl(apply...); environment(c.manager().Spec.Template.Spec)["KUBERNETES_SERVICE_HOST"] != "api.example.com" {
		t.Error("applying the manifests again lost the API server's address")
	}

	_, err := c.helm("install", "tropopause", chart, "--set=provider=aws")
	wantFailure(t, err, "exists and cannot be imported into the current release")
	c.deploy("--take-ownership")
	looptest.Must(c.helm("upgrade", "tropopause", chart, "--reset-then-reuse-values", "--set=image.tag=v2"))(t)
	wantText(t, c.manager().Spec.Template.Spec.Containers[0].Image, ":v2")

	// The manual has the DaemonSet go before the release.
	c.kubectl("--namespace=kube-system", "delete", "daemonset", "tropopause-"+cloudManager)
}

// serveMonitoringKinds stands in for the Prometheus operator's definitions, and checks nothing of the spec.
func (c *cluster) serveMonitoringKinds() {
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		c.apply(strings.NewReplacer("KIND", kind, "PLURAL", strings.ToLower(kind)+"s").Replace(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: PLURAL.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: KIND, plural: PLURAL}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`))
	}
	c.Eventually("the two kinds are served", func() error {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersion("monitoring.coreos.com/v1")
		if err == nil && len(served.APIResources) < 2 {
			err = errors.New("one is missing")
		}
		return err
	})
}

func TestTheAPIServerAcceptsEveryObject(t *testing.T) {
	c := newCluster(t)
	c.serveMonitoringKinds()
	create := []string{"create", "--dry-run=server", "--validate=strict", "--warnings-as-errors"}
	for _, path := range []string{
		root + "/deploy/manifests/aws.yaml",
		root + "/deploy/manifests/azure.yaml",
		root + "/deploy/manifests/local.yaml",
		write(t, looptest.Must(template(t, azure, "--values="+write(t, example(t, "docs/azure/install.md", "```yaml\n", "```"))))(t)),
		write(t, looptest.Must(template(t, "--set=provider=azure,cloudConfig.secretNamespace=default"))(t)),
		write(t, looptest.Must(template(t, "--set=provider=azure,cloudConfig.hostPath=/etc/kubernetes/azure.json,cloudConfig.readAsRoot=true"))(t)),
		root + "/" + staticPodFile,
		write(t, looptest.Must(template(t, everything()...))(t)),
		write(t, looptest.Must(template(t, append(everything(), "--set=name="+strings.Repeat("n", 38))...))(t)),
		write(t, looptest.Must(template(t, "--set=cloudConfig.hostPath=/etc/cloud.conf,name=no,resources=null"))(t)),
		write(t, looptest.Must(template(t, "--values="+write(t, example(t, "docs/aws/README.md", "```yaml\n", "```"))))(t)),
	} {
		create = append(create, "--filename="+path)
	}
	c.kubectl(create...)
}

func TestTheAPIServerIsFoundInClusterInfo(t *testing.T) {
	c := newCluster(t)
	oneCluster := func(server string) string { return "clusters:\n- name: ''\n  cluster: {server: '" + server + "'}" }
	for _, each := range []struct{ kubeconfig, set, host, port string }{
		{oneCluster("https://10.0.0.1:6443"), "", "10.0.0.1", "6443"},
		{oneCluster("https://[fd00::1]:8443"), "", "fd00::1", "8443"},
		{oneCluster("https://api.example.com/"), "", "api.example.com", "443"},
		{oneCluster("https://10.0.0.1:8443"), "apiServer.host=mine", "mine", "6443"},
		{oneCluster("https://proxy.example.com/clusters/a"), "", "", ""},
		{"clusters: []", "", "", ""},
		{"clusters: [a]", "", "", ""},
		{"clusters: [{cluster: null}]", "", "", ""},
		{"not: [yaml", "", "", ""},
	} {
		configMaps := c.Client.CoreV1().ConfigMaps(metav1.NamespacePublic)
		info := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Data: map[string]string{"kubeconfig": each.kubeconfig}}
		looptest.Must(configMaps.Create(t.Context(), info, metav1.CreateOptions{}))(t)
		got := environment(renderAfresh(t, "--dry-run=server", "--kubeconfig="+c.kubeconfig, "--set="+each.set).pod(t, cloudManager))
		if diff := cmp.Diff([]string{each.host, each.port}, []string{got["KUBERNETES_SERVICE_HOST"], got["KUBERNETES_SERVICE_PORT"]}); diff != "" {
			t.Errorf("%s (-want +got):\n%s", each.kubeconfig, diff)
		}
		if err := configMaps.Delete(t.Context(), info.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnUpgradeRollsThePodsIfTheirSecretChanged(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	const set = "--set=cloudConfig.secretName=mine"
	store := func(key, content string) {
		c.apply("---\n{apiVersion: v1, kind: Secret, metadata: {name: mine, namespace: kube-system}, data: {" + key + ": " + encode(content) + "}}")
	}
	wantText(t, c.deploy(set), "the Secret kube-system/mine was not found")

	store("aws.ini", "a")
	_, err := c.helm("upgrade", "tropopause", chart, "--reuse-values")
	wantFailure(t, err, `has no key "cloud.conf": use one of [aws.ini]`)

	for _, step := range []struct {
		content    string
		generation int64
	}{{"a", 2}, {"a", 2}, {"b", 3}} {
		store("cloud.conf", step.content)
		if c.deploy(set); c.manager().Generation != step.generation {
			t.Fatalf("with %q the generation is %d, want %d", step.content, c.manager().Generation, step.generation)
		}
	}
}
