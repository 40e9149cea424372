package image

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// Program writes the archive of an image, for this machine's architecture, that
// holds one static program and an empty /tmp. The program keeps its base name in
// BinDir, and is the entrypoint. A pod's own args replace args.
func Program(archivePath, reference, programPath string, args ...string) error {
	program, err := ReadProgram(programPath, runtime.GOARCH)
	if err != nil {
		return err
	}
	name := filepath.Base(programPath)
	index, err := Index(Spec{
		Arch: runtime.GOARCH, Program: name, Args: args,
		Layers: []filetree.Tree{{path.Join(BinDir, name): program, "/tmp": filetree.TempDir()}},
	})
	if err != nil {
		return err
	}
	return WriteArchive(archivePath, reference, index)
}

// ReadProgram reads a program, which must be able to run on arch with no other
// file. A runtime would report either fault late, and as a missing file or a bad format.
func ReadProgram(programPath, arch string) (filetree.File, error) {
	data, err := os.ReadFile(programPath)
	if err != nil {
		return filetree.File{}, err
	}
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return filetree.File{}, fmt.Errorf("%s is not a compiled Linux program: build it with GOOS=linux", programPath)
	}
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	if want, known := machines[arch]; known && program.Machine != want {
		return filetree.File{}, fmt.Errorf("%s is built for %s: build it with GOARCH=%s", programPath, program.Machine, arch)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return filetree.File{}, fmt.Errorf("%s needs shared libraries: use a static build (CGO_ENABLED=0, for Go)", programPath)
	}
	return filetree.Executable(data), nil
}
