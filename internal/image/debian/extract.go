package debian

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

const (
	commonLicences = "/usr/share/common-licenses/"
	// maxLinks is the kernel's limit on the links in one path.
	maxLinks = 40
)

// Extract returns the named programs and files, the libraries that the programs
// load, and the licences and descriptions of the packages that these came from.
// The record lists those packages.
func Extract(packages []*Package, programs, files []string) (filetree.Tree, Record, error) {
	x := &extraction{available: map[string]owned{}, taken: filetree.Tree{}}
	for _, p := range packages {
		if err := x.offer(p); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range programs {
		if err := x.takeFirst(name, "/usr/sbin", "/usr/bin"); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range files {
		if err := x.take(name); err != nil {
			return nil, nil, err
		}
	}
	if err := x.takeLicences(); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Collect(maps.Keys(x.taken)) {
		if parts := strings.Split(name, "/"); len(parts) > 3 && parts[1] == "usr" && movedToUsr(parts[2]) {
			x.taken["/"+parts[2]] = filetree.Link("usr/" + parts[2])
		}
	}
	return x.taken, recordOf(x.used), nil
}

type owned struct {
	filetree.File
	owner *Package
}

// extraction keeps every path as it is on a system with a merged /usr, whichever
// way a package spells it.
type extraction struct {
	available map[string]owned
	// libraryDirs are those that the loader searches when it has no cache.
	libraryDirs []string
	taken       filetree.Tree
	used        []*Package
}

func movedToUsr(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", "lib", "lib64"}, dir)
}

func merged(name string) string {
	if top, _, inside := strings.Cut(name[1:], "/"); inside && movedToUsr(top) {
		return "/usr" + name
	}
	return name
}

func (x *extraction) offer(p *Package) error {
	files, err := p.unpack("data.tar")
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if file.Mode.Type() == fs.ModeSymlink {
			if !path.IsAbs(file.Target) {
				file.Target = path.Join(path.Dir(name), file.Target)
			}
			// A link from the old place to the new one would become a link to itself.
			if file.Target = merged(path.Clean(file.Target)); file.Target == merged(name) {
				continue
			}
		}
		name = merged(name)
		x.available[name] = owned{File: file, owner: p}
		if ok, _ := path.Match("/usr/lib/*-linux-gnu/libc.so.6", name); ok {
			x.libraryDirs = []string{path.Dir(name), "/usr/lib"}
		}
	}
	return nil
}

func (x *extraction) takeFirst(name string, dirs ...string) error {
	for _, dir := range dirs {
		if _, found := x.available[path.Join(dir, name)]; found {
			return x.take(path.Join(dir, name))
		}
	}
	return lacking(name)
}

func lacking(name string) error {
	return fmt.Errorf("no package has %s: add the one that does", name)
}

// take adds a file, the links that lead to it, and all that it loads.
func (x *extraction) take(name string) error {
	name = merged(path.Join("/", name))
	for range maxLinks {
		file, found := x.available[name]
		if !found {
			return lacking(name)
		}
		_, done := x.taken[name]
		x.taken[name] = file.File
		x.use(file.owner)
		switch {
		case file.Mode.Type() == fs.ModeSymlink:
			name = file.Target
		case done || !bytes.HasPrefix(file.Data, []byte(elf.ELFMAG)):
			return nil
		default:
			if err := x.takeLibraries(file.Data); err != nil {
				return fmt.Errorf("%s: %w", path.Base(name), err)
			}
			return nil
		}
	}
	return fmt.Errorf("%s is a link that leads to itself", name)
}

func (x *extraction) use(p *Package) {
	if !slices.Contains(x.used, p) {
		x.used = append(x.used, p)
	}
}

func (x *extraction) takeLibraries(data []byte) error {
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return err
	}
	for _, segment := range file.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		loader, err := io.ReadAll(segment.Open())
		if err != nil {
			return err
		}
		if err := x.take(strings.TrimRight(string(loader), "\x00")); err != nil {
			return err
		}
	}
	libraries, err := file.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, library := range libraries {
		if err := x.takeFirst(library, x.libraryDirs...); err != nil {
			return err
		}
	}
	return nil
}

func (x *extraction) takeLicences() error {
	// The copyright files refer to these for the licences' texts.
	if err := x.take(commonLicences + "GPL-2"); err != nil {
		return err
	}
	for name := range x.available {
		if strings.HasPrefix(name, commonLicences) {
			if err := x.take(name); err != nil {
				return err
			}
		}
	}
	for i := 0; i < len(x.used); i++ { //nolint:intrange // Taking a licence may add a package to the list.
		p := x.used[i]
		docs := "/usr/share/doc/" + p.Name
		if shared, isLink := x.available[docs]; isLink {
			x.taken[docs], docs = shared.File, shared.Target
		}
		if err := x.take(docs + "/copyright"); err != nil {
			return err
		}
		// Vulnerability scanners look here in an image that has no dpkg.
		x.taken["/var/lib/dpkg/status.d/"+p.Name] = filetree.Data(p.control)
	}
	return nil
}
