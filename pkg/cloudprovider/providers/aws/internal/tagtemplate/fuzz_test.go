package tagtemplate

import (
	"strings"
	"testing"
)

func FuzzOutputIsBoundedAndNamesStayText(f *testing.F) {
	for _, seed := range []string{
		"a", `{{ .PVCName | field "-" 0 | toUpper }}`, `{{ if contains "a" .PVCName }}{{ substring 1 9 .PVCName }}{{ end }}`,
		"{{ range 99999 }}x{{ end }}", `{{ printf "%99999d" 1 }}`, `{{ define "value" }}{{ template "value" }}{{ end }}`, "{{ $a := . }}{{ $a }}",
	} {
		f.Add(seed, "db-{{ .X }}")
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		fields := map[string]string{"PVCName": name}
		if got, err := Render("{{ .PVCName }}", fields); got != name || err != nil {
			t.Fatalf("the name %q becomes %q, %v", name, got, err)
		}
		got, err := Render(text, fields)
		if !strings.Contains(text, "{{") && strings.TrimSpace(text) != "" && (got != text || err != nil) {
			t.Fatalf("the plain text %q becomes %q, %v", text, got, err)
		}
		// An action takes five bytes or more, and prints at most the fields or a constant.
		if len(got) > len(text)*(len(name)+64) {
			t.Fatalf("%q gives %d bytes", text, len(got))
		}
	})
}
