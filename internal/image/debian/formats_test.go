package debian

import (
	"archive/tar"
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/image/imagetest"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestAPackageThatIsCutShortIsRefused(t *testing.T) {
	var whole [][]byte
	for _, name := range []string{"base", "tools", "libfs", "libc"} {
		whole = append(whole, imagetest.Must(os.ReadFile(distribution(t)[name].Write(t, t.TempDir())))(t))
	}
	proptest.Check(t, func(t *rapid.T) {
		archive := rapid.SampledFrom(whole).Draw(t, "package")
		// The last byte may be padding.
		p := &Package{path: "cut.deb", archive: archive[:rapid.IntRange(0, len(archive)-2).Draw(t, "length")]}
		if _, err := p.unpack("data.tar"); err == nil || !strings.HasPrefix(err.Error(), "cut.deb cannot be read") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	var archive bytes.Buffer
	if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 40}); err != nil {
		t.Fatal(err)
	}
	if _, err := readTar(&archive); err == nil || !strings.Contains(err.Error(), "more than 256 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestARecordReadsBackHoweverItWasSaved(t *testing.T) {
	pins := rapid.Custom(func(t *rapid.T) Pin {
		field := func(pattern string) string { return rapid.StringMatching(pattern).Draw(t, pattern) }
		return Pin{field(`[a-z][a-z0-9+.-]{1,8}`), field(`(\d:)?\d[A-Za-z0-9.+~-]{0,8}`), field(`amd64|arm64`), field(`[0-9a-f]{64}`)}
	})
	proptest.Check(t, func(t *rapid.T) {
		saved := string(Record(rapid.SliceOfNDistinct(pins, 1, 5, func(p Pin) string { return p.Name + " " + p.Arch }).Draw(t, "pins")).Bytes())
		edited := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "start") + strings.NewReplacer(
			"\n", rapid.SampledFrom([]string{"\n", "\r\n", "\r", " \n\n"}).Draw(t, "line end"),
			" ", rapid.SampledFrom([]string{" ", "\t", "  "}).Draw(t, "space"),
		).Replace(saved)
		record, err := parseRecord("record", edited)
		if diff := cmp.Diff(saved, string(record.Bytes())); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
	})
}

func TestABadRecordNamesItsLine(t *testing.T) {
	sum := " amd64 " + strings.Repeat("0", 64) + "\n"
	for content, want := range map[string]string{
		"# nothing\n":                     "record lists no package",
		"\nmount 2 amd64\n":               "record:2: write",
		"--option 2" + sum:                "record:1: write",
		"mount 2/../x" + sum:              "record:1: write",
		"mount 2" + sum + "mount 3" + sum: "record:2: mount is listed twice",
	} {
		if _, err := parseRecord("record", content); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
