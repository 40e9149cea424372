// Package scaling tests the autoscaler and the status of admission policies, against one API server.
package scaling

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/controllers/core/autoscaler"
	"github.com/tropopause/tropopause/internal/controllers/core/policystatus"
	"github.com/tropopause/tropopause/internal/looptest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func TestTheLoopsFitTheirBuiltInRoles(t *testing.T) {
	env := looptest.New(t)
	env.AssertFitsBuiltInRole(autoscaler.Controller())
	env.AssertFitsBuiltInRole(policystatus.Controller())
}

// api writes objects of any kind, which tests give as YAML in flow style less the outer braces.
type api struct {
	*looptest.Env
	t *testing.T
}

func (a api) toJSON(fields string) []byte {
	a.t.Helper()
	return looptest.Must(yaml.YAMLToJSON([]byte("{" + strings.ReplaceAll(fields, "\t", " ") + "}")))(a.t)
}

func (a api) send(method, path, contentType string, body []byte) {
	a.t.Helper()
	if err := a.Client.Discovery().RESTClient().Verb(method).AbsPath(path).SetHeader("Content-Type", contentType).Body(body).Do(a.t.Context()).Error(); err != nil {
		a.t.Fatalf("%s %s: %v", method, path, err)
	}
}

func (a api) create(path, fields string) {
	a.t.Helper()
	a.send("POST", path, "application/json", a.toJSON(fields))
}

func (a api) patch(path, fields string) {
	a.t.Helper()
	a.send("PATCH", path, "application/merge-patch+json", a.toJSON(fields))
}

func (a api) delete(path string) {
	a.t.Helper()
	a.send("DELETE", path, "application/json", nil)
}

func (a api) get(path string, into any) error {
	body, err := a.Client.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(a.t.Context())
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

const herds = "/apis/example.com/v1/namespaces/default/herds/"

// defineHerds adds a custom kind that can be scaled.
func (a api) defineHerds() {
	a.t.Helper()
	a.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `metadata: {name: herds.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: Herd, plural: herds}, versions: [{name: v1, served: true, storage: true,
			subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}},
			schema: {openAPIV3Schema: {type: object, properties: {
				spec: {type: object, properties: {size: {type: integer}}},
				status: {type: object, properties: {size: {type: integer}, selector: {type: string}}}}}}}]}`)
	a.Eventually("herds are served", func() error {
		lists, _ := a.Client.Discovery().ServerPreferredResources() // Another API may be down.
		for _, list := range lists {
			if list.GroupVersion == "example.com/v1" {
				return a.get(herds, new(any))
			}
		}
		return fmt.Errorf("discovery has only %d other APIs", len(lists))
	})
}
