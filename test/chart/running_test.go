package chart_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/process"
)

// start runs one of our programs until the test ends or stop is called.
func (c *cluster) start(name string, args ...string) (stop func()) {
	return c.startWith(nil, name, args...)
}

func (c *cluster) startWith(env []string, name string, args ...string) (stop func()) {
	log := filepath.Join(c.t.TempDir(), "log")
	child := looptest.Must(process.Start(process.Command{Name: name, Path: ours(c.t, name), Args: args, Env: env, Log: log}))(c.t)
	stop = func() {
		if err := errors.Join(child.Err(), child.Stop()); err != nil {
			c.t.Error(err)
		}
	}
	c.t.Cleanup(func() {
		if stop(); c.t.Failed() {
			c.t.Logf("%s:\n%s", name, looptest.Must(os.ReadFile(log))(c.t))
		}
	})
	return stop
}

// get does not verify the certificate, like a kubelet's probe and the ServiceMonitor.
func get(t *testing.T, url, token string) (string, error) {
	request := looptest.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

func (c *cluster) awaitProbes(pod v1.PodSpec) {
	c.t.Helper()
	for _, probe := range probesOf(pod) {
		port := probe.HTTPGet.Port
		for _, named := range pod.Containers[0].Ports {
			if named.Name == port.StrVal {
				port = intstr.FromInt32(named.ContainerPort)
			}
		}
		url := strings.ToLower(string(probe.HTTPGet.Scheme)) + "://" + net.JoinHostPort(probe.HTTPGet.Host, port.String()) + probe.HTTPGet.Path
		c.Eventually("the probe passes", func() error {
			_, err := get(c.t, url, "")
			return err
		})
	}
}

func TestTheManagerRunsAsItsPodWould(t *testing.T) {
	c, cloud := newCluster(t), cloudtest.Start(t)
	port := strconv.Itoa(looptest.Must(process.FreePort(0))(t))
	flags := []string{"--set=provider=local,clusterCIDR=10.244.0.0/16,extraArgs={--cloud-sweep-period=1s},port=" + port}
	defer c.uninstall()
	c.deploy(flags...)
	pod := c.manager().Spec.Template.Spec

	cloud.AddInstance(t, "new", "zone-a")
	looptest.Must(c.Client.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "new"},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule}}},
	}, metav1.CreateOptions{}))(t)

	// In a pod, these three default to its service account.
	kubeconfig := c.kubeconfigOf("system:serviceaccount:kube-system:" + pod.ServiceAccountName)
	args := objects{}.argsOutsideThePod(t, pod, map[string]string{"/run/tropopause/cloud/cloud.yaml": cloud.ConfigPath})
	defer c.start(cloudManager, append(args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)...)()
	c.Eventually("the Node is initialised", func() error {
		node, err := c.Client.CoreV1().Nodes().Get(t.Context(), "new", metav1.GetOptions{})
		if err == nil && node.Spec.ProviderID == "" {
			err = errors.New("it has no provider ID")
		}
		return err
	})
	c.awaitProbes(pod)

	scrape := c.scraper(render(t, append(flags, "--set=monitoring.serviceMonitor=true")...), "https://127.0.0.1:"+port)
	c.Eventually("the manager has every series that an alert reads", func() error {
		page, err := scrape()
		return errors.Join(err, missingSeries(read(t, "deploy/chart/files/alerts.yaml"), page))
	})
}

// scraper reads the ServiceMonitor's pages as its account, for which it applies the chart's role.
func (c *cluster) scraper(all objects, url string) func() (string, error) {
	t := c.t
	var monitor struct {
		Spec struct {
			Endpoints []struct {
				Path          string
				Authorization struct{ Credentials struct{ Name string } }
			}
		}
	}
	text := looptest.Must(json.Marshal(find[map[string]any](t, all, "ServiceMonitor", "tropopause-"+cloudManager)))(t)
	if err := json.Unmarshal(text, &monitor); err != nil {
		t.Fatal(err)
	}
	secret := find[v1.Secret](t, all, "Secret", monitor.Spec.Endpoints[0].Authorization.Credentials.Name)
	account := secret.Annotations[v1.ServiceAccountNameKey]
	for _, object := range all {
		if strings.HasSuffix(object.GetName(), account) && object.GetKind() != "Secret" {
			// Without its labels, the cluster's cleanup removes it.
			object.SetLabels(nil)
			c.apply(string(looptest.Must(object.MarshalJSON())(t)))
		}
	}
	token := looptest.Must(c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).
		CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token
	_, err := get(t, url+"/debug/pprof/", token)
	wantFailure(t, err, "403")

	return func() (pages string, err error) {
		for _, endpoint := range monitor.Spec.Endpoints {
			page, pageErr := get(t, url+endpoint.Path, token)
			pages, err = pages+page, errors.Join(err, pageErr)
		}
		return pages, err
	}
}

// missingSeries wants, for each expression, a series with the labels that it matches and groups by.
func missingSeries(rules, page string) error {
	selector := regexp.MustCompile(`expr: (?:\w+ by \(job([^)]*)\))?.*?(\w+)\{job="[^"]*"([^}]*)\}`)
	expressions := selector.FindAllStringSubmatch(rules, -1)
	if len(expressions) == 0 || len(expressions) != strings.Count(rules, "- alert:") {
		return fmt.Errorf("only %d of the expressions were understood", len(expressions))
	}
	var missing []error
	for _, match := range expressions {
		metric := match[2]
		labels := regexp.MustCompile(`\w+="\w+"|\w+`).FindAllString(match[1]+regexp.MustCompile(`=~"[^"]*"`).ReplaceAllString(match[3], ""), -1)
		has := func(series string) bool {
			_, rest, _ := strings.Cut(series, metric)
			return !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(rest, label) })
		}
		if !slices.ContainsFunc(regexp.MustCompile(`(?m)^`+metric+`[{ ].*`).FindAllString(page, -1), has) {
			missing = append(missing, fmt.Errorf("no %s with %v", metric, labels))
		}
	}
	return errors.Join(missing...)
}

func TestThePrometheusRuleHasTheAlertsForItsOwnJob(t *testing.T) {
	all := render(t, everything()...)
	job := find[v1.Service](t, all, "Service", "east-"+cloudManager).Name
	want := parse(t, strings.ReplaceAll(read(t, "deploy/chart/files/alerts.yaml"), "tropopause-"+cloudManager, job))[0].Object
	if diff := cmp.Diff(want, find[map[string]any](t, all, "PrometheusRule", job)["spec"]); diff != "" {
		t.Errorf("(-file +object):\n%s", diff)
	}
}
