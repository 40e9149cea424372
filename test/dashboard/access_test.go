//go:build realnodes

package dashboard_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAViewersTokenShowsTheCluster(t *testing.T) {
	c := newCluster(t)
	c.AddNode("private-name")
	must(c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).
		Create(t.Context(), &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}}, metav1.CreateOptions{}))(t)
	manager, b, token := c.manage("cloud-node"), c.newBrowser(), c.tokenOf(viewerAccount)
	wantNothingOfTheCluster := func() {
		t.Helper()
		b.shows("#sign-in", "create token "+viewerAccount)
		b.want(`/private-name|demo/.test(document.documentElement.outerHTML)`, "false")
		b.want(`sessionStorage.length`, "0")
	}

	b.open(c.url)
	wantNothingOfTheCluster()
	b.want(`document.activeElement.id + ":" + $("#denial").textContent`, "token:")
	b.wantEveryControlNamed()
	for _, refused := range []struct{ token, why string }{
		{"not-a-token", "does not accept this token"},
		{"tökén", "characters which no token has"},
		{c.tokenOf("stranger"), "system:serviceaccount:kube-system:stranger may not view the dashboard"},
	} {
		b.paste(refused.token)
		b.press(keyEnter)
		b.shows("#denial", refused.why)
		wantNothingOfTheCluster()
	}
	b.photograph("denied", 1360, 700)

	b.paste(" " + token + " ")
	b.press(keyEnter)
	b.shows("#nodes", "private-name")
	b.reload()
	b.shows("#nodes", "private-name")
	b.click("#sign-out")
	wantNothingOfTheCluster()

	// The API server adds the last slash with a redirect, which the fragment survives.
	b.open(strings.TrimSuffix(c.url, "/") + "#token=" + token)
	b.shows("#nodes", "private-name")
	b.want(`location.href`, c.url)
	b.want(`document.cookie + localStorage.length + $("#token").value`, "0")
	requests := b.requests()
	for _, url := range requests {
		if !strings.HasPrefix(url+"/", c.url) || strings.Contains(url, "?") {
			t.Errorf("the page asked for %s", url)
		}
	}
	if len(requests) == 0 || strings.Contains(manager.Logs(), token) {
		t.Errorf("the log has the token, or there were only %d requests", len(requests))
	}

	direct := fmt.Sprintf("https://%s:%d/", podAddress, dashboardPort)
	b.open(direct + "#token=" + token)
	b.shows("#nodes", "private-name")
	b.want(`location.href`, direct)
	b.wantNoScriptError()
}

func TestAnAnonymousPageOutlivesItsManager(t *testing.T) {
	c := newCluster(t)
	manager, b := c.manage("*", "--dashboard-allow-anonymous"), c.newBrowser()
	b.open(c.url)
	b.shows("#cluster", "All is well", "Nothing needs attention.", "There are no Nodes.", "No Service has the type LoadBalancer.")
	b.want(`$("#sign-out").checkVisibility()`, "false")
	b.photograph("empty", 1360, 1100)
	c.AddNode("first")
	b.shows("#nodes", "first")

	manager.Stop()
	b.shows("#stale", "This may be out of date.", "Last updated", "connection refused")
	b.shows("#connection", "Stale")
	b.shows("#nodes", "first")
	b.photograph("stale", 1360, 700)

	c.AddNode("second")
	c.manage("*", "--dashboard-allow-anonymous")
	b.shows("#nodes", "second")
	b.shows("#connection", "Live")
	b.want(`$("#stale").textContent`, "")

	// The machine wakes an hour later, and its request hangs.
	b.eval(`fetch = () => new Promise(() => {}), Date.now = ((now) => () => now() + 3600e3)(Date.now), document.dispatchEvent(new Event("visibilitychange"))`)
	b.shows("#connection", "Catching up")
	b.wantNoScriptError()
}
