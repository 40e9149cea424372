package release

import (
	"context"
	"encoding/pem"
	"fmt"
	"path"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/image/debian"
	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
	"github.com/tropopause/tropopause/internal/version"
)

const (
	docDir     = "/usr/share/doc/tropopause"
	recordName = "debian-packages.txt"
	// nonRoot is a number, so that a kubelet can tell that it is not root.
	nonRoot = "65532:65532"
)

// toolPackages hold the node plugin's tools and their libraries. Most of what
// the packages depend on, such as Python, serves programs that are left out.
func toolPackages() []string {
	return []string{
		"base-files", "e2fsprogs", "mount", "util-linux", "xfsprogs",
		"libblkid1", "libc6", "libcom-err2", "libext2fs2", "libinih1", "libmount1", "libpcre2-8-0", "libselinux1", "liburcu8", "libuuid1",
	}
}

// spec describes an image. The program has a layer to itself, so that the other
// is pulled once for many versions.
func (c *imageCommand) spec(name, arch string, program filetree.File, base filetree.Tree) (image.Spec, error) {
	top := filetree.Tree{path.Join(image.BinDir, name): program}
	spec := image.Spec{
		Arch: arch, Program: name, User: nonRoot, Layers: []filetree.Tree{base, top},
		Labels: map[string]string{
			"org.opencontainers.image.title":   name,
			"org.opencontainers.image.version": c.version,
			"org.opencontainers.image.source":  "https://" + version.Module,
		},
	}
	if name == nodePlugin {
		spec.User = "0:0"
	}
	return spec, c.addLicences(top, docDir, name, program)
}

// base returns all of an image but its program.
func (c *imageCommand) base(ctx context.Context, name, arch string) (files filetree.Tree, err error) {
	switch name {
	case nodePlugin:
		if files, err = c.tools(ctx, arch); err != nil {
			return nil, err
		}
	case cloudManager:
		files = certificateRoots()
	default:
		files = filetree.Tree{}
	}
	files["/etc/passwd"] = filetree.Data([]byte("root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n"))
	files["/etc/group"] = filetree.Data([]byte("root:x:0:\nnonroot:x:65532:\n"))
	files["/tmp"] = filetree.TempDir()
	return files, nil
}

func (c *imageCommand) tools(ctx context.Context, arch string) (filetree.Tree, error) {
	packages, err := c.source.Packages(ctx, arch, toolPackages())
	if err != nil {
		return nil, err
	}
	// The last two tell a vulnerability scanner which distribution's advisories apply.
	files, record, err := debian.Extract(packages, tools.Programs(), []string{"/etc/mke2fs.conf", "/etc/os-release", "/etc/debian_version"})
	if err != nil {
		return nil, fmt.Errorf("the tools for %s: %w", arch, err)
	}
	files["/etc/mtab"] = filetree.Link("/proc/self/mounts")
	files["/run"] = filetree.Dir()
	files[path.Join(docDir, recordName)] = filetree.Data(record.Bytes())
	c.record = append(c.record, record...)
	return files, nil
}

// certificateRoots come from a module, so go.mod fixes their version.
func certificateRoots() filetree.Tree {
	var roots []byte
	for root := range bundle.Roots() {
		// A file cannot say that a root is trusted only up to a date.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	const notice = "/etc/ssl/certs/ca-certificates.crt holds roots from Mozilla's NSS trust store (MPL-2.0),\n" +
		"as published in the Go module golang.org/x/crypto/x509roots/fallback.\n"
	return filetree.Tree{
		"/etc/ssl/certs/ca-certificates.crt":     filetree.Data(roots),
		path.Join(docDir, "ca-certificates.txt"): filetree.Data([]byte(notice)),
	}
}
