package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestOptionsAreSplitAndTrimmed(t *testing.T) {
	const context = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	got, err := ParseOptions([]string{" noatime, nodev\r\n", "", context + ",commit=30"})
	if want := (Options{"noatime", "nodev", context, "commit=30"}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestOptionsThatAreNotTextAreRefused(t *testing.T) {
	for option, want := range map[string]string{
		"bind":                    `mountOptions[1] has "bind"`,
		"noatime,remount":         `has "remount"`,
		"X-mount.subdir=hunter2":  `has "X-mount.subdir"`,
		"helper=hunter2":          `has "helper"`,
		"logdev=/dev/hunter2":     `has "logdev"`,
		"offset=512":              `has "offset"`,
		`context="hunter2`:        "unclosed quote",
		`a="hunter2,logdev=/x"`:   "not a mount option",
		`"bind"`:                  "not a mount option",
		"noatime --bind hunter2":  "not a mount option",
		"a=hunter2\nb":            "not a mount option",
		"=hunter2":                "not a mount option",
		strings.Repeat("a", 4000): "longer than 4000 bytes",
	} {
		if _, err := ParseOptions([]string{"nodev", option}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q and no value", option, err, want)
		}
	}
}

// The mount program gets the options joined by commas, and must find in them just what was checked.
func TestJoiningOptionsMakesNoNewOnes(t *testing.T) {
	piece := rapid.SampledFrom([]string{"ro", "rw", "bind", "context", "context=", "a=", "a", ",", ",", `"`, `"a,bind"`, " "})
	list := rapid.Map(rapid.SliceOfN(piece, 0, 4), func(pieces []string) string { return strings.Join(pieces, "") })
	proptest.Check(t, func(t *rapid.T) {
		options, err := ParseOptions(rapid.SliceOfN(list, 0, 3).Draw(t, "given"))
		if err != nil {
			return
		}
		again, err := ParseOptions([]string{strings.Join(options, ",")})
		if err != nil || !slices.Equal(again, options) || slices.Contains(options, "bind") {
			t.Fatalf("%q became %q, %v", options, again, err)
		}
	})
}

func TestTheLastOfROAndRWCounts(t *testing.T) {
	for list, want := range map[string]bool{"": false, "ro,nodev": true, "ro,rw": false, "rw,ro": true, "errors=remount-ro": false} {
		if got := Options(strings.Split(list, ",")).ReadOnly(); got != want {
			t.Errorf("%q: read-only is %t", list, got)
		}
	}
}

func TestOnlyAnEmptyMountPointIsRemoved(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(
		MakePoint(at("folder"), false), MakePoint(at("folder"), false), MakePoint(at("file"), true), MakePoint(at("full"), false),
		os.WriteFile(at("full/data"), []byte("data"), 0o600), os.Symlink("full", at("link")),
	); err != nil {
		t.Fatal(err)
	}
	for name, forDevice := range map[string]bool{"link": false, "file": false, "folder": true} {
		if err := MakePoint(at(name), forDevice); !errors.Is(err, ErrOccupied) {
			t.Errorf("making a point of %s: %v", name, err)
		}
	}
	for name, want := range map[string]error{"folder": nil, "file": nil, "missing": nil, "full": ErrOccupied, "full/data": ErrOccupied, "link": ErrOccupied} {
		err := RemovePoint(at(name))
		if _, gone := os.Lstat(at(name)); !errors.Is(err, want) || (gone != nil) != (want == nil) {
			t.Errorf("removing %s: %v, and then %v", name, err, gone)
		}
	}
}

func TestTheNearestMountDecidesPropagation(t *testing.T) {
	table := Table{{Path: "/"}, {Path: "/kubelet", shared: true}, {Path: "/kubelet/private", shared: true}, {Path: "/kubelet/private"}}
	for path, want := range map[string]bool{"/kubelet/pods/a": true, "/kubelet2/a": false, "/kubelet/private/a": false, "/": false} {
		if got := table.Propagates(path); got != want {
			t.Errorf("%s: got %t", path, got)
		}
	}
}
