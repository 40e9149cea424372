package baselinetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheRecordOnlyGrows(t *testing.T) {
	const before = "a\r\n\r\nc int = 1\r\n"
	for name, c := range map[string]struct {
		offered       []string
		record        bool
		refusal, left string
	}{
		"the same":               {offered: []string{"c int = 1", "a", "a"}, left: before},
		"an addition":            {offered: []string{"a", "b", "c int = 1"}, refusal: "make baseline\nb", left: before},
		"a recorded addition":    {offered: []string{"c int = 1", "b", "a"}, record: true, left: "a\nb\nc int = 1\n"},
		"a removal":              {offered: []string{"c int = 1"}, refusal: "bring them back\na", left: before},
		"a change, if recording": {offered: []string{"a", "c int = 2"}, record: true, refusal: "bring them back\nc int = 1", left: before},
		"nothing":                {record: true, refusal: "nothing to compare with it", left: before},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "surface.txt")
			if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := check(path, c.offered, c.record); (err == nil) != (c.refusal == "") || err != nil && !strings.HasSuffix(err.Error(), c.refusal) {
				t.Errorf("got %v, want an error that ends in %q", err, c.refusal)
			}
			if left, err := os.ReadFile(path); err != nil || string(left) != c.left {
				t.Errorf("the record is %q (%v), want %q", left, err, c.left)
			}
		})
	}
}
