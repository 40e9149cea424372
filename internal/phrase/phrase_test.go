package phrase

import (
	"strings"
	"testing"
)

func TestListsAreShortAndShowWhatDiffers(t *testing.T) {
	for _, test := range []struct{ before, after, old, new string }{
		{"", "b a a", "none", "a, b"},
		{"a b", "c b", "a, b", "b, c"},
		{"", "h g f e d c b a", "none", "a, b, c, d, e, f and 2 more"},
		{"a b c d e f y", "a b c d e f z", "y, beside 6 that stay", "z, beside 6 that stay"},
		{"a b c d e f g z", "a b c d e f g", "z, beside 7 that stay", "7 that stay"},
	} {
		if before, after := Lists(strings.Fields(test.before), strings.Fields(test.after)); before != test.old || after != test.new {
			t.Errorf("from %q to %q: got %q and %q; want %q and %q", test.before, test.after, before, after, test.old, test.new)
		}
	}
}
