package storageclass

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

type class struct {
	kind, key string
	iops      int32
	encrypted bool
}

func read(given map[string]string) (c class, problems []error) {
	problems = Read(given, []Parameter{
		{Name: "type", Value: Choice(&c.kind, "fast", "Slow")},
		{Name: "IOPS", Value: Number(&c.iops)},
		{Name: "encrypted", Value: Toggle(&c.encrypted)},
		{Name: "key*", Value: Text(&c.key)},
	}, []Unsupported{{Name: "zones", Fix: "use topologies"}})
	return c, problems
}

func FuzzAParameterIsStoredOrNamedHoweverPadded(f *testing.F) {
	for _, seed := range [][2]string{
		{"type", "SLOW"}, {"Type", "x\ny"}, {"iops", "3000"}, {"iops", "-1"}, {"iops", "4294967297"},
		{"encrypted", "True"}, {"key_1", "a"}, {"zones", "a"}, {"tpye", "fast"}, {"iops", " "},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, key, text string) {
		got, problems := read(map[string]string{key: text})
		if padded, again := read(map[string]string{" " + key + "\t": "\t" + text + "\r\n"}); padded != got || len(again) != len(problems) {
			t.Fatalf("%+v, %v; and with padding %+v, %v", got, problems, padded, again)
		}
		if got.iops < 0 || !slices.Contains([]string{"", "fast", "Slow"}, got.kind) {
			t.Fatalf("%+v", got)
		}
		switch err := Join(problems...); {
		case err == nil && got == class{} && strings.TrimSpace(text) != "" && fold(key) != "encrypted":
			t.Fatalf("%q is %q, and that is neither stored nor refused", key, text)
		case err != nil && (got != class{} || !strings.Contains(err.Error(), fmt.Sprintf("%.80q", key)) || len(err.Error()) > 3000):
			t.Fatalf("%+v, %v", got, err)
		}
	})
}

func FuzzASizeRoundsUpByLessThanAGiB(f *testing.F) {
	for _, seed := range []int64{1, 1 << 30, 1<<30 + 1, math.MaxInt64} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, bytes int64) {
		if got, want := InGiB(bytes), (max(bytes, 1)-1)>>30+1; got != want {
			t.Fatalf("%d bytes give %d GiB, want %d", bytes, got, want)
		}
	})
}
