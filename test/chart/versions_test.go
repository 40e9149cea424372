package chart_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
)

// reporting is the same cluster under another version. Helm's own --kube-version
// would not do, since it drops a vendor's suffix.
func (c *cluster) reporting(gitVersion string) *cluster {
	t := c.t
	proxy := httputil.NewSingleHostReverseProxy(looptest.Must(url.Parse(c.Config.Host))(t))
	proxy.Transport = looptest.Must(rest.TransportFor(c.Config))(t)
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.HandleFunc("/version", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"gitVersion": %q}`, gitVersion) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return &cluster{Env: c.Env, t: t, kubeconfig: write(t, fmt.Sprintf(
		"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n", server.URL))}
}

func TestKubernetesVersions(t *testing.T) {
	c := newCluster(t)
	defer c.uninstall()
	try := func(gitVersion string, flags ...string) (string, error) {
		return c.reporting(gitVersion).helm(append([]string{
			"upgrade", "--install", "tropopause", chart, "--set=provider=aws", "--dry-run=server", "--disable-openapi-validation",
		}, flags...)...)
	}
	oldest, newest := version.MustParse(programs.OldestKubernetes), version.MustParse(programs.KubernetesVersion)
	for _, supported := range []string{
		"v" + oldest.WithPatch(0).String() + "-eks-2d5f260", "v" + newest.WithPatch(99).String() + "+k3s1", "v1.33.1-gke.1584000",
	} {
		if _, err := try(supported); err != nil {
			t.Errorf("%s: %v", supported, err)
		}
	}

	const override = "--set=allowUntestedKubernetes=true"
	tooOld := "v" + oldest.SubtractMinor(1).String() + "-eks-2d5f260"
	_, err := try(tooOld, override)
	wantFailure(t, err, "chart requires kubeVersion: >=1.31", tooOld)

	tooNew := "v" + newest.AddMinor(1).WithPatch(0).String() + "-eks-2d5f260"
	_, err = try(tooNew)
	wantFailure(t, err, tooNew+" is newer", "--set allowUntestedKubernetes=true")
	warning := "Warning: Kubernetes " + tooNew + " is newer"
	wantText(t, looptest.Must(try(tooNew, override))(t), warning)

	// The cluster has moved on since the install.
	c.deploy()
	wantText(t, looptest.Must(try(tooNew))(t), warning)
}
