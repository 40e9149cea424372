package debian

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func FuzzParseRecord(f *testing.F) {
	f.Add("\ufeff# comment\r\nMount 2.38.1-5+b1 AMD64 " + strings.Repeat("aB", 32) + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		record, err := parseRecord("given", text)
		if err != nil {
			return
		}
		if again, err := parseRecord("saved", string(record.Bytes())); err != nil || !bytes.Equal(again.Bytes(), record.Bytes()) {
			t.Fatalf("%s reads as %s (%v)", record.Bytes(), again.Bytes(), err)
		}
	})
}

func FuzzArMember(f *testing.F) {
	f.Add(fmt.Appendf(nil, "!<arch>\n%-48s%-10d`\n2.0\n%-48s%-10d`\nabc\n", "debian-binary", 3, "data.tar.xz/", 3))
	f.Fuzz(func(t *testing.T, archive []byte) {
		extension, data, err := arMember(archive, "data.tar")
		if err == nil && (!bytes.Contains(archive, []byte("data.tar"+extension)) || !bytes.Contains(archive, data)) {
			t.Fatalf("the archive holds no data.tar%s with %q", extension, data)
		}
	})
}
