// Package debian takes programs out of Debian's packages, with the libraries and
// licences that they need. It installs nothing and runs nothing from a package,
// so it needs no root and works for any architecture.
package debian

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// maxUnpacked is twenty times the size of the C library's package, which is the largest in use.
const maxUnpacked = 256 << 20

// Package is a .deb file.
type Package struct {
	Pin
	path    string
	archive []byte
	control []byte
}

func readPackage(debPath string) (*Package, error) {
	archive, err := os.ReadFile(debPath)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(archive)
	p := &Package{Pin: Pin{SHA256: hex.EncodeToString(sum[:])}, path: debPath, archive: archive}
	files, err := p.unpack("control.tar")
	if err != nil {
		return nil, err
	}
	p.control = files["/control"].Data
	fields := map[string]*string{"package": &p.Name, "version": &p.Version, "architecture": &p.Arch}
	for line := range strings.Lines(string(p.control)) {
		key, value, _ := strings.Cut(line, ":")
		if field := fields[strings.ToLower(key)]; field != nil {
			*field = strings.TrimSpace(value)
		}
	}
	if !p.valid() {
		return nil, p.damaged(errors.New("its control file lacks a valid name, version or architecture"))
	}
	return p, nil
}

func (p *Package) damaged(cause error) error {
	return fmt.Errorf("%s cannot be read as a Debian package: %w; download it again", p.path, cause)
}

// unpack returns the files and links of one of the package's two tar archives, by absolute path.
func (p *Package) unpack(member string) (filetree.Tree, error) {
	extension, data, err := arMember(p.archive, member)
	if err != nil {
		return nil, p.damaged(err)
	}
	plain, err := decompress(extension, bytes.NewReader(data))
	if err != nil {
		return nil, p.damaged(err)
	}
	defer plain.Close()
	files, err := readTar(plain)
	if err != nil {
		return nil, p.damaged(err)
	}
	return files, nil
}

// arMember finds the member of an ar archive whose name starts with prefix, and
// returns the rest of its name.
func arMember(archive []byte, prefix string) (extension string, data []byte, err error) {
	const headerSize = 60
	rest, ok := bytes.CutPrefix(archive, []byte("!<arch>\n"))
	if !ok {
		return "", nil, errors.New("it is no ar archive")
	}
	for len(rest) >= headerSize {
		name := strings.TrimRight(string(rest[:16]), " /")
		size, err := strconv.Atoi(strings.TrimSpace(string(rest[48:58])))
		if rest = rest[headerSize:]; err != nil || size < 0 || size > len(rest) {
			return "", nil, errors.New("it is cut short")
		}
		if extension, ok := strings.CutPrefix(name, prefix); ok {
			return extension, rest[:size], nil
		}
		rest = rest[min(size+size%2, len(rest)):]
	}
	return "", nil, fmt.Errorf("it has no %s", prefix)
}

func decompress(extension string, r io.Reader) (io.ReadCloser, error) {
	switch extension {
	case "":
		return io.NopCloser(r), nil
	case ".gz":
		return gzip.NewReader(r)
	case ".xz":
		plain, err := xz.NewReader(r)
		return io.NopCloser(plain), err
	case ".zst":
		plain, err := zstd.NewReader(r)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return nil, fmt.Errorf("the compression %q is unknown", extension)
}

func readTar(r io.Reader) (filetree.Tree, error) {
	files, archive, room := filetree.Tree{}, tar.NewReader(r), int64(maxUnpacked)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The compression's checksum comes after the archive's end.
			_, err := io.Copy(io.Discard, io.LimitReader(r, room))
			return files, err
		}
		if err != nil {
			return nil, err
		}
		if room -= header.Size; room < 0 {
			return nil, fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			files[name] = filetree.Link(header.Linkname)
		case tar.TypeLink:
			files[name] = filetree.Link(path.Join("/", header.Linkname))
		case tar.TypeReg:
			data := make([]byte, header.Size)
			if _, err := io.ReadFull(archive, data); err != nil {
				return nil, err
			}
			// Only the right to run is kept: mount loses its setuid bit.
			files[name] = filetree.Data(data)
			if header.Mode&0o111 != 0 {
				files[name] = filetree.Executable(data)
			}
		}
	}
}
