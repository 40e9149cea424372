package filesystem

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
	"github.com/tropopause/tropopause/internal/proptest"
)

const testEdge = 8192

func having(at int, text string) []byte {
	edge := make([]byte, testEdge)
	copy(edge[at:], text)
	return edge
}

func xfsHead(id string, inProgress byte) []byte {
	head, uuid := having(0, "XFSB"), uuidFor(id)
	copy(head[32:], uuid[:])
	binary.BigEndian.PutUint16(head[102:], 512)
	head[126] = inProgress
	binary.LittleEndian.PutUint32(head[224:], crc32.Checksum(head[:512], crc32.MakeTable(crc32.Castagnoli)))
	return head
}

func TestJudge(t *testing.T) {
	zeros, noise := having(0, ""), make([]byte, testEdge)
	if _, err := rand.NewChaCha8([32]byte{}).Read(noise); err != nil {
		t.Fatal(err)
	}
	copy(noise[1080:], "\x53\xef")
	flipped := xfsHead("ours", 0)
	flipped[126] = 1
	exit := func(code int, output string) error {
		return &tools.ExitError{Program: "blkid", Code: code, Output: output}
	}
	nothing := exit(2, "")

	for name, c := range map[string]struct {
		evidence
		want contents
		err  string
	}{
		"zeros":                 {evidence{zeros, zeros, "", nothing}, contents{}, ""},
		"noise":                 {evidence{noise, noise, "", nothing}, contents{}, ""},
		"ext4":                  {evidence{zeros, zeros, "DEVNAME=/dev/a\nTYPE=ext4\n", nil}, contents{filesystem: Ext4}, ""},
		"ext3":                  {evidence{zeros, zeros, "TYPE=ext3\n", nil}, contents{filesystem: Ext4}, ""},
		"XFS":                   {evidence{xfsHead("ours", 0), zeros, "TYPE=xfs\nPTTYPE=atari\n", nil}, contents{filesystem: XFS}, ""},
		"our cut format":        {evidence{xfsHead("ours", 1), zeros, "TYPE=xfs\n", nil}, contents{cutFormat: true}, ""},
		"another's cut format":  {evidence{xfsHead("theirs", 1), zeros, "TYPE=xfs\n", nil}, contents{filesystem: XFS}, ""},
		"a flipped bit":         {evidence{flipped, zeros, "TYPE=xfs\n", nil}, contents{filesystem: XFS}, ""},
		"LUKS":                  {evidence{zeros, zeros, "TYPE=crypto_LUKS\n", nil}, contents{}, "holds crypto_LUKS"},
		"a table":               {evidence{zeros, zeros, "PTTYPE=atari\n", nil}, contents{}, "atari partition table"},
		"a table over ext4":     {evidence{zeros, zeros, "TYPE=ext4\nPTTYPE=dos\n", nil}, contents{}, "dos partition table"},
		"several signatures":    {evidence{zeros, zeros, "", exit(8, "")}, contents{}, "several signatures"},
		"damaged XFS":           {evidence{having(0, "XFSB"), zeros, "", nothing}, contents{}, "damaged XFS"},
		"damaged ext4":          {evidence{having(1080, "\x53\xef"), zeros, "", nothing}, contents{}, "damaged ext4"},
		"GPT with no MBR":       {evidence{having(512, "EFI PART"), zeros, "", nothing}, contents{}, "damaged GPT"},
		"only GPT's backup":     {evidence{zeros, having(testEdge-4096, "EFI PART"), "", nothing}, contents{}, "damaged GPT"},
		"blkid cannot open":     {evidence{zeros, zeros, "", exit(2, "error: Permission denied")}, contents{}, "probe failed"},
		"blkid is killed":       {evidence{zeros, zeros, "", exit(-1, "")}, contents{}, "probe failed"},
		"blkid does not start":  {evidence{zeros, zeros, "", errors.New("no such file")}, contents{}, "probe failed"},
		"blkid names no result": {evidence{zeros, zeros, "", nil}, contents{}, "probe failed"},
	} {
		got, err := judge(c.evidence, uuidFor("ours"))
		if got != c.want || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: got %+v, %v; want %+v, %q", name, got, err, c.want, c.err)
		}
	}
}

func TestNothingThatBlkidSaysOfADeviceMakesItBlank(t *testing.T) {
	line := rapid.OneOf(rapid.String(), rapid.StringMatching(`(PT)?TYPE=(|xfs|ext4|atari|gpt|swap)`))
	proptest.Check(t, func(t *rapid.T) {
		head := having(rapid.IntRange(0, 256).Draw(t, "at"), rapid.String().Draw(t, "bytes"))
		output := strings.Join(rapid.SliceOf(line).Draw(t, "lines"), "\n")
		if got, err := judge(evidence{head: head, tail: head, blkid: output}, uuidFor("ours")); err == nil && got.filesystem == "" {
			t.Fatal("the device would be formatted")
		}
	})
}

func TestTheUUIDOfAVolumeNeverChanges(t *testing.T) {
	if got, want := fmt.Sprintf("%x", uuidFor("vol-0123456789abcdef0")), "c1508ca35b47891db6fd25e15df0e31e"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFills(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		filesystem, device int64
		want               bool
	}{
		{64 * mib, 64 * mib, true},
		{64 * mib, 64*mib + 512, true},
		{64 * mib, 65 * mib, false},
		{1024 * mib, 1025 * mib, true},
		{1024 * mib, 2048 * mib, false},
		{20 << 40, 20 << 40, true},
		{20 << 40, 21 << 40, false},
	} {
		s := make(ext4Superblock, ext4SuperblockSize)
		for at, value := range map[int]int64{0x04: c.filesystem >> 12, 0x150: c.filesystem >> 44, 0x18: 2, 0x20: 32768, 0x60: 0x80} {
			binary.LittleEndian.PutUint32(s[at:], uint32(value))
		}
		if got := s.fills(c.device); got != c.want {
			t.Errorf("%d bytes on %d: got %t", c.filesystem, c.device, got)
		}
	}
}
