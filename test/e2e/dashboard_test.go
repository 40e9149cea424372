package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
)

// tryDashboardLink does with the printed link what the page would.
func (m *machine) tryDashboardLink(output string) {
	t := m.t
	link := regexp.MustCompile(`(?m)^(https://127\.0\.0\.1:\d+/)#token=(\S+)$`).FindStringSubmatch(output)
	if link == nil {
		t.Fatalf("no link to the dashboard in:\n%s", output)
	}
	client := must(rest.HTTPClientFor(rest.AnonymousClientConfig(m.restConfig())))(t)
	shows := func(path, token string, phrases ...string) error {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, link[1]+path, nil))(t)
		request.Header.Set("X-Tropopause-Token", token)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body := string(must(io.ReadAll(response.Body))(t))
		for _, phrase := range phrases {
			if !strings.Contains(body, phrase) {
				return fmt.Errorf("/%s lacks %s: %s", path, phrase, body)
			}
		}
		return nil
	}
	must(0, shows("", "", "<title>Tropopause</title>"))(t)
	must(0, shows("snapshot", "", "needs a token"))(t)
	m.eventually(func() error {
		return shows("snapshot", link[2], `"label":"Leading"`, `"label":"Routed"`, `"label":"Ready","name":"walk-`, `"label":"Attached"`, `"label":"DeletingNode"`)
	})
}
