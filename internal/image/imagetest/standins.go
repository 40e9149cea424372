// Package imagetest makes stand-ins for programs and packages of any
// architecture, and reads archives and images back.
package imagetest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// ELF returns a program or library that has headers and no code. It is static if loader is empty.
func ELF(t testing.TB, arch, loader string, libraries ...string) filetree.File {
	t.Helper()
	const headerSize, segmentSize, sectionSize = 64, 56, 64
	names := []byte("\x00" + loader + "\x00")
	dynamic := []elf.Dyn64{}
	for _, library := range libraries {
		dynamic = append(dynamic, elf.Dyn64{Tag: int64(elf.DT_NEEDED), Val: uint64(len(names))})
		names = append(names, library+"\x00"...)
	}
	const namesAt = headerSize + segmentSize + 3*sectionSize
	header := elf.Header64{
		Type: uint16(elf.ET_DYN), Version: 1, Ehsize: headerSize,
		Machine: uint16(map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]),
		Phoff:   headerSize, Phentsize: segmentSize, Phnum: 1,
		Shoff: headerSize + segmentSize, Shentsize: sectionSize, Shnum: 3,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var segment elf.Prog64
	if loader != "" {
		segment = elf.Prog64{Type: uint32(elf.PT_INTERP), Off: namesAt + 1, Filesz: uint64(len(loader) + 1)}
	}
	sections := []elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))},
		{Type: uint32(elf.SHT_DYNAMIC), Off: uint64(namesAt + len(names)), Size: uint64(binary.Size(dynamic)), Link: 1},
	}
	var file bytes.Buffer
	for _, part := range []any{header, segment, sections, names, dynamic} {
		check(t, binary.Write(&file, binary.LittleEndian, part))
	}
	return filetree.Executable(file.Bytes())
}

// Deb describes a Debian package.
type Deb struct {
	Name, Version, Arch string
	// Compression is "", ".gz", ".xz" or ".zst".
	Compression string
	Files       filetree.Tree
}

// Control returns the package's control file.
func (d Deb) Control() string {
	return fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\nDescription: a stand-in\n", d.Name, d.Version, d.Arch)
}

// Write puts the package in dir, and returns its path.
func (d Deb) Write(t testing.TB, dir string) string {
	t.Helper()
	archive := []byte("!<arch>\n")
	add := func(name string, data []byte) {
		archive = fmt.Appendf(archive, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s", name, 0, 0, 0, 100644, len(data), data)
		if len(data)%2 == 1 {
			archive = append(archive, '\n')
		}
	}
	add("debian-binary", []byte("2.0\n"))
	add("control.tar"+d.Compression, d.pack(t, filetree.Tree{"control": filetree.Data([]byte(d.Control()))}))
	add("data.tar"+d.Compression, d.pack(t, d.Files))
	path := filepath.Join(dir, d.Name+"_"+d.Version+"_"+d.Arch+".deb")
	check(t, filetree.WriteFile(path, archive))
	return path
}

func (d Deb) pack(t testing.TB, files filetree.Tree) []byte {
	t.Helper()
	var packed bytes.Buffer
	var zipper io.WriteCloser
	var err error
	switch d.Compression {
	case ".gz":
		zipper = gzip.NewWriter(&packed)
	case ".xz":
		zipper, err = xz.NewWriter(&packed)
	case ".zst":
		zipper, err = zstd.NewWriter(&packed)
	default:
		check(t, files.WriteTar(&packed))
		return packed.Bytes()
	}
	check(t, err)
	check(t, files.WriteTar(zipper))
	check(t, zipper.Close())
	return packed.Bytes()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
