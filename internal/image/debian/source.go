package debian

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// Source says where packages come from: Folder if it is set, and else Cache,
// which the machine's apt fills.
type Source struct {
	// Folder holds .deb files.
	Folder string
	Cache  string
	// Pins, if there are any, are the packages to use.
	Pins Record
	// Update asks apt for the newest packages even if the cache has a set.
	Update   bool
	Progress io.Writer
}

// Packages returns the packages for an architecture. Names says which to ask
// apt for, if there is neither a folder nor pins.
func (s Source) Packages(ctx context.Context, arch string, names []string) ([]*Package, error) {
	pins := s.Pins.of(arch)
	switch {
	case len(s.Pins) > 0 && len(pins) == 0:
		return nil, fmt.Errorf("the record of packages has none for %s: build the architectures that it was written for", arch)
	case s.Folder != "":
		return s.fromFolder(arch, pins)
	case len(pins) > 0:
		return s.pinned(ctx, arch, pins)
	}
	latest := filepath.Join(s.Cache, "latest-"+arch+".txt")
	// A cache that is damaged, or was filled for other names, is filled again.
	if pins, err := ReadRecord(latest); err == nil && !s.Update && covers(pins, names) {
		if packages, missing := s.cached(pins); len(missing) == 0 {
			return packages, nil
		}
	}
	packages, err := s.fetch(ctx, arch, func(a *apt) ([]string, error) { return a.currentNames(ctx, names) })
	if err != nil {
		return nil, err
	}
	return packages, filetree.WriteFile(latest, recordOf(packages).Bytes())
}

func covers(pins Record, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		return !slices.ContainsFunc(pins, func(pin Pin) bool { return strings.TrimSuffix(pin.Name, "t64") == name })
	})
}

func (s Source) fromFolder(arch string, pins Record) ([]*Package, error) {
	packages, err := readFolder(s.Folder)
	if err != nil {
		return nil, err
	}
	var chosen []*Package
	for _, p := range packages {
		if p.Arch != arch || len(pins) > 0 && !slices.Contains(pins, p.Pin) {
			continue
		}
		switch i := slices.IndexFunc(chosen, func(other *Package) bool { return other.Name == p.Name }); {
		case i < 0:
			chosen = append(chosen, p)
		case chosen[i].Pin != p.Pin:
			return nil, fmt.Errorf("%s and %s are both %s for %s: remove one, or choose with a record of packages", chosen[i].path, p.path, p.Name, arch)
		}
	}
	for _, pin := range pins {
		if !slices.Contains(recordOf(chosen), pin) {
			return nil, fmt.Errorf("%s lacks %s %s for %s with the recorded checksum: add it", s.Folder, pin.Name, pin.Version, arch)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%s has no .deb file for %s: add them, or leave that architecture out", s.Folder, arch)
	}
	return chosen, nil
}

func readFolder(dir string) (packages []*Package, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.EqualFold(filepath.Ext(entry.Name()), ".deb") || strings.HasPrefix(entry.Name(), ".") || entry.Type() == fs.ModeDir {
			continue
		}
		p, err := readPackage(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		packages = append(packages, p)
	}
	return packages, nil
}

func (s Source) pinned(ctx context.Context, arch string, pins Record) ([]*Package, error) {
	packages, missing := s.cached(pins)
	if len(missing) == 0 {
		return packages, nil
	}
	var wanted []string
	for _, pin := range missing {
		wanted = append(wanted, pin.Name+"="+pin.Version)
	}
	if _, err := s.fetch(ctx, arch, func(*apt) ([]string, error) { return wanted, nil }); err != nil {
		return nil, err
	}
	if packages, missing = s.cached(pins); len(missing) > 0 {
		return nil, fmt.Errorf("apt's %s %s for %s does not have the recorded checksum: give a folder of the .deb files that the record was written for",
			missing[0].Name, missing[0].Version, arch)
	}
	return packages, nil
}

func (s Source) cachePath(pin Pin) string {
	// The checksum keeps apart two distributions' builds of one version.
	return filepath.Join(s.Cache, fmt.Sprintf("%s_%s_%s_%.8s.deb", pin.Name, pin.Version, pin.Arch, pin.SHA256))
}

func (s Source) cached(pins Record) (packages []*Package, missing Record) {
	for _, pin := range pins {
		if p, err := readPackage(s.cachePath(pin)); err == nil && p.Pin == pin {
			packages = append(packages, p)
		} else {
			missing = append(missing, pin)
		}
	}
	return packages, missing
}

// fetch needs no lock: apt works in a folder of its own, and the cache takes whole files.
func (s Source) fetch(ctx context.Context, arch string, choose func(*apt) ([]string, error)) ([]*Package, error) {
	_, _ = fmt.Fprintf(s.Progress, "Fetching packages for %s with apt\n", arch)
	packages, err := download(ctx, arch, choose)
	if err != nil {
		return nil, fmt.Errorf("fetch packages for %s: %w; give a folder of .deb files instead", arch, err)
	}
	for _, p := range packages {
		p.path = s.cachePath(p.Pin)
		err = errors.Join(err, filetree.WriteFile(p.path, p.archive))
	}
	return packages, err
}

func download(ctx context.Context, arch string, choose func(*apt) ([]string, error)) ([]*Package, error) {
	dir, err := os.MkdirTemp("", "tropopause-apt-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	a, err := newApt(ctx, dir, arch)
	if err != nil {
		return nil, err
	}
	wanted, err := choose(a)
	if err != nil {
		return nil, err
	}
	return a.download(ctx, wanted)
}
