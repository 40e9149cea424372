package suggest

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	known := []string{"route", "service", "cloud-node"}
	const all = "use one of: route, service, cloud-node"
	for typed, want := range map[string]string{
		"rout":                     `did you mean "route"?`,
		"SERVCIE":                  `did you mean "service"?`,
		"cloudnode":                `did you mean "cloud-node"?`,
		"volume":                   all,
		"":                         all,
		strings.Repeat("x", 1<<20): all,
	} {
		if got := Hint(typed, known); got != want {
			t.Errorf("Hint(%.20q) = %q, want %q", typed, got, want)
		}
	}
}
