package rootbundle

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/proptest"
)

func newPair(t testing.TB) (certificate, key string) {
	t.Helper()
	authority, err := pki.OpenAuthority(t.TempDir(), "ca")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := authority.Client("someone")
	if err != nil {
		t.Fatal(err)
	}
	return string(pair.Cert), string(pair.Key)
}

func TestABundleIsReadAsPeopleSaveIt(t *testing.T) {
	certificate, key := newPair(t)
	for name, tc := range map[string]struct{ file, want, problem string }{
		"blank lines are kept":   {file: certificate + "\n" + certificate, want: certificate + "\n" + certificate},
		"no final newline":       {file: strings.TrimSpace(certificate), want: strings.TrimSpace(certificate)},
		"BOM and CRLF":           {file: "\ufeff" + strings.ReplaceAll(certificate, "\n", "\r\n"), want: certificate},
		"joined with no newline": {file: strings.TrimSpace(certificate) + certificate, problem: "certificate 1 is cut short"},
		"empty":                  {problem: "there is no certificate"},
		"only a key":             {file: key, problem: "there is no certificate"},
		"cut short":              {file: certificate + certificate[:200] + "\n" + key, problem: "certificate 2 is cut short"},
		"a mislabelled key": {
			file:    regexp.MustCompile("[A-Z ]* KEY").ReplaceAllStringFunc(key, func(s string) string { return strings.Fields(s)[0] + " CERTIFICATE" }),
			problem: "certificate 1 is not valid",
		},
	} {
		path := filepath.Join(t.TempDir(), "ca.crt")
		if err := os.WriteFile(path, []byte(tc.file), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := read(path)
		if got.Text != tc.want || (err == nil) != (tc.problem == "") || err != nil && !strings.Contains(err.Error(), path+": "+tc.problem) {
			t.Errorf("%s: got %q, %v", name, got.Text, err)
		}
	}
}

func TestNothingButCertificatesIsEverPublished(t *testing.T) {
	certificate, key := newPair(t)
	_, headless, _ := strings.Cut(key, "\n")
	parts := []string{certificate, key, headless, key[:100] + "\n", "# " + strings.ReplaceAll(key, "\n", "\n# ") + "\n", "priv: 00:a1:b2\n"}
	proptest.Check(t, func(t *rapid.T) {
		file := strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 6).Draw(t, "parts"), "")
		got, err := parse([]byte(file))
		if want := strings.Repeat(certificate, strings.Count(file, certificate)); got.Text != want || (err != nil) != (want == "") {
			t.Fatalf("got %q, %v; want %q", got.Text, err, want)
		}
	})
}
