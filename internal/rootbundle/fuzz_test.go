package rootbundle

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"
)

// What is published is the certificates that a pod's client reads from it, and no other
// text. Reading it again changes nothing.
func FuzzParse(f *testing.F) {
	certificate, key := newPair(f)
	for _, file := range []string{
		certificate, certificate + "\n\n" + certificate, strings.TrimSpace(certificate), key + certificate + key,
		"subject=CN = ca\n" + certificate, certificate + certificate[:200], strings.Replace(certificate, "\n", "\nNote: private\n\n", 1),
	} {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := parse(file)
		if err != nil {
			return
		}
		trusted, err := cert.ParseCertsPEM([]byte(got.Text))
		if err != nil {
			t.Fatalf("a client cannot read %q: %v", got.Text, err)
		}
		bare, err := cert.EncodeCertificates(trusted...)
		if err != nil || withoutSpace(got.Text) != withoutSpace(string(bare)) {
			t.Fatalf("%q holds more than its %d certificates: %v", got.Text, len(trusted), err)
		}
		if got.Trimmed == slices.Equal([]byte(got.Text), file) {
			t.Fatalf("%q became %+v", file, got)
		}
		if again, err := parse([]byte(got.Text)); again != (Bundle{Text: got.Text}) {
			t.Fatalf("%q became %+v, %v", got.Text, again, err)
		}
	})
}
