package rootca

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/rootbundle"
)

func newPair(t *testing.T) (certificate, key string) {
	t.Helper()
	pair := looptest.Must(looptest.Must(pki.OpenAuthority(t.TempDir(), "ca"))(t).Client("someone"))(t)
	return string(pair.Cert), string(pair.Key)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestABundleIsReadAsPeopleSaveIt(t *testing.T) {
	certificate, key := newPair(t)
	for name, tc := range map[string]struct{ file, want, problem string }{
		"blank lines are kept": {file: certificate + "\n" + certificate, want: certificate + "\n" + certificate},
		"no final newline":     {file: strings.TrimSpace(certificate), want: strings.TrimSpace(certificate)},
		"BOM and CRLF":         {file: "\ufeff" + strings.ReplaceAll(certificate, "\n", "\r\n"), want: certificate},
		"empty":                {problem: "there is no certificate"},
		"only a key":           {file: key, problem: "there is no certificate"},
		"cut short":            {file: certificate + certificate[:200] + "\n" + key, problem: "certificate 2 is cut short"},
		"a mislabelled key": {
			file:    regexp.MustCompile("[A-Z ]* KEY").ReplaceAllStringFunc(key, func(s string) string { return strings.Fields(s)[0] + " CERTIFICATE" }),
			problem: "certificate 1 is not valid",
		},
	} {
		path := writeFile(t, tc.file)
		got, err := rootbundle.Read(path)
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
		got, err := rootbundle.Parse([]byte(file))
		if want := strings.Repeat(certificate, strings.Count(file, certificate)); got.Text != want || (err != nil) != (want == "") {
			t.Fatalf("got %q, %v; want %q", got.Text, err, want)
		}
	})
}

func TestOnlyAWrongConfigMapIsWritten(t *testing.T) {
	theirs := &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{descriptionKey: "another manager's words"}},
		Data:       map[string]string{dataKey: "roots"},
	}
	for name, tc := range map[string]struct {
		current      *v1.ConfigMap
		certificates string
		want         bool
	}{
		"another manager's":       {theirs, "roots", false},
		"rotated":                 {theirs, "new roots", true},
		"undescribed":             {&v1.ConfigMap{Data: theirs.Data}, "roots", true},
		"no roots known":          {theirs, "", false},
		"no roots known, missing": {nil, "", true},
	} {
		if _, changed := decide(tc.current, tc.certificates); changed != tc.want {
			t.Errorf("%s: changed is %t", name, changed)
		}
	}
}
