package filesystem

import (
	"strings"
	"testing"
)

func TestXFSOptions(t *testing.T) {
	const (
		old   = "crc=1 finobt=1, sparse=1, rmapbt=0\nreflink=1"
		newer = "crc=1 finobt=1, sparse=1, rmapbt=1\nreflink=1 bigtime=1 inobtcount=1 nrext64=1\nexchange=0\nftype=1, parent=1"
		base  = "-m rmapbt=0 -i nrext64=0 -n parent=0"
	)
	for _, c := range []struct{ dryRun, kernel, want string }{
		{old, "4.19.0-27-cloud-amd64", ""},
		{newer, "5.10.234-225.910.amzn2.x86_64", base},
		{newer, "6.8.0-1021-azure", base},
		{newer, "5.4.0-1103-aws", base + " -m bigtime=0 -m inobtcount=0"},
		{newer, "", base + " -m bigtime=0 -m inobtcount=0"},
	} {
		if got := strings.Join(xfsOptions(c.dryRun, c.kernel), " "); got != c.want {
			t.Errorf("on Linux %q: got %q, want %q", c.kernel, got, c.want)
		}
	}
}
