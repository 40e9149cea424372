package cidralloc_test

import (
	"testing"

	"github.com/tropopause/tropopause/internal/cidralloc"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"10.244.0.0/16", "010.1.2.3/08", "::ffff:10.0.0.0/104", "fd00:10::1/56"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := cidralloc.Parse(text)
		if err != nil {
			return
		}
		if again, err := cidralloc.Parse(parsed.String()); err != nil || again != parsed || parsed != parsed.Masked() || parsed.Addr().Is4In6() {
			t.Fatalf("%q reads as %s, which is not in its one form: that reads as %s (%v)", text, parsed, again, err)
		}
	})
}
