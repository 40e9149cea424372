//go:build realnodes

package realnodes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// inspectFromAPod uses the manual's own shell function.
func (s *story) inspectFromAPod(t *testing.T) {
	s.inspectedFrom = time.Now()
	defer func() { s.inspectedUntil = time.Now() }()
	manual := must(os.ReadFile(filepath.Join(root, "docs", "plan.md")))(t)
	function := regexp.MustCompile(`(?ms)^ccm\(\) \{.*?^\}$`).Find(manual)
	for command, want := range map[string]string{
		"plan":                        "No changes.",
		"orphans":                     "has no orphans.",
		"doctor":                      "No problems",
		"doctor node/" + steadyWorker: "to " + steadyWorker,
	} {
		eventually(t, func() error {
			output, err := s.exec("", "bash", "-c", string(function)+"\nccm "+command)
			if !strings.Contains(output, want) {
				return errors.Join(err, fmt.Errorf("%s does not say %q:\n%s", command, want, output))
			}
			return err
		})
	}
}

// isDoctors picks the reads that doctor tries, and does without if they are denied.
func (s *story) isDoctors(event *auditv1.Event) bool {
	at, object := event.RequestReceivedTimestamp, event.ObjectRef
	return at.After(s.inspectedFrom) && at.Time.Before(s.inspectedUntil) && object != nil &&
		(event.Verb == "list" && object.Resource == "events" || event.Verb == "get" && object.Resource == "serviceaccounts")
}
