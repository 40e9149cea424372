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
)

// inspectFromAPod uses the manual's own shell function.
func (s *story) inspectFromAPod(t *testing.T) {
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
