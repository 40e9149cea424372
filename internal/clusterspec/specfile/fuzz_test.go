package specfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzDecode(f *testing.F) {
	for _, path := range must(filepath.Glob("testdata/*.yaml"))(f) {
		f.Add(must(os.ReadFile(path))(f))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := Decode("given", data).Alone()
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !strings.HasPrefix(line, "given: ") {
					t.Fatalf("%q does not name the file", line)
				}
			}
			return
		}
		stored := must(Encode(Objects(spec)...))(t)
		same(t, spec, must(Decode("stored", stored).Alone())(t))
	})
}
