package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const (
	accountPrefix = "system:serviceaccount:kube-system:tropopause-"
	userPrefix    = "tropopause:"
)

// audit holds the requests of our accounts and users, as "NAME VERB RESOURCE".
type audit struct{ allowed, denied sets.Set[string] }

// audit reads the logs of the latest run, which must have ended.
func (m *machine) audit() audit {
	t := m.t
	t.Helper()
	a := audit{sets.New[string](), sets.New[string]()}
	var log bytes.Buffer
	logs := os.DirFS(filepath.Join(m.dir, "logs"))
	for _, name := range append(must(fs.Glob(logs, "*/audit.log"))(t), must(fs.Glob(logs, "audit.log"))(t)...) {
		log.Write(must(fs.ReadFile(logs, name))(t))
	}
	for events := json.NewDecoder(&log); events.More(); {
		var event auditv1.Event
		must(0, events.Decode(&event))(t)
		name, isAccount := strings.CutPrefix(event.User.Username, accountPrefix)
		if !isAccount && !strings.HasPrefix(name, userPrefix) {
			continue
		}
		resource := event.RequestURI
		if ref := event.ObjectRef; ref != nil {
			resource = strings.TrimSuffix(ref.Resource+"/"+ref.Subresource, "/")
		}
		request := fmt.Sprintf("%s %s %s", name, event.Verb, resource)
		if event.Annotations["authorization.k8s.io/decision"] == "forbid" {
			a.denied.Insert(request)
		} else {
			a.allowed.Insert(request)
		}
	}
	return a
}

// checkAudit wants no denial, and the given requests among the allowed ones.
func (m *machine) checkAudit(requests ...string) {
	m.t.Helper()
	a := m.audit()
	if a.denied.Len() > 0 {
		m.t.Errorf("the authorizer denied: %q", sets.List(a.denied))
	}
	if missing := sets.New(requests...).Difference(a.allowed); missing.Len() > 0 {
		m.t.Errorf("the audit log lacks %q; it has:\n%s", sets.List(missing), strings.Join(sets.List(a.allowed), "\n"))
	}
}
