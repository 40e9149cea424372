package realnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
	"github.com/tropopause/tropopause/internal/programs"
)

// The images that WriteImages makes.
const (
	// PauseImage holds a pod's namespaces open.
	PauseImage = "localhost/tropopause/pause:local"
	// BusyboxImage has busybox, on the PATH and as its entrypoint, and nothing else.
	BusyboxImage = "localhost/tropopause/busybox:local"
)

// Programs holds the paths of what a node runs.
type Programs struct {
	Containerd, Ctr, Busybox    string
	Kubelet, KubeProxy, Kubectl string
	// NodePlugin is empty if the node is to run none.
	NodePlugin string
	CNIDir     string
	// Path is a PATH that has the programs which these call.
	Path string
}

// FindPrograms names all that the distribution lacks before it fetches
// anything. The node plugin, which may be empty, is the caller's to find.
func FindPrograms(ctx context.Context, kubernetes, nodePlugin string, progress io.Writer) (Programs, error) {
	// kube-proxy 1.31 calls conntrack, and a kubelet calls losetup for raw block volumes.
	names := []string{
		"containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox",
		"iptables", "iptables-restore", "iptables-save", "conntrack", "mount", "umount", "losetup",
	}
	for _, name := range tools.Programs() {
		if nodePlugin != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	system, systemErr := programs.System(names...)
	cniDir, err := programs.CNIPlugins()
	if err := errors.Join(systemErr, err); err != nil {
		return Programs{}, fmt.Errorf("real nodes need more programs: %w", err)
	}
	var path []string
	for _, name := range names {
		if dir := filepath.Dir(system[name]); !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	p := Programs{
		Containerd: system["containerd"], Ctr: system["ctr"], Busybox: system["busybox"], NodePlugin: nodePlugin,
		CNIDir: cniDir, Path: strings.Join(append(path, "/usr/sbin", "/usr/bin", "/sbin", "/bin"), string(os.PathListSeparator)),
	}
	if p.Kubelet, err = programs.FindFor(ctx, kubernetes, "kubelet", progress); err != nil {
		return p, err
	}
	if p.KubeProxy, err = programs.FindFor(ctx, kubernetes, "kube-proxy", progress); err != nil {
		return p, err
	}
	p.Kubectl, err = programs.FindFor(ctx, kubernetes, "kubectl", progress)
	return p, err
}

// WriteImages writes the archives of PauseImage and BusyboxImage in dir.
func (p Programs) WriteImages(dir string) (archives []string, err error) {
	pause, busybox := filepath.Join(dir, "pause.tar"), filepath.Join(dir, "busybox.tar")
	err = image.Program(pause, PauseImage, p.Busybox, "sleep", "2147483647")
	if err == nil {
		err = image.Program(busybox, BusyboxImage, p.Busybox, "sh")
	}
	if err != nil {
		return nil, fmt.Errorf("make an image of busybox (Debian's and Ubuntu's static one is in busybox-static): %w", err)
	}
	return []string{pause, busybox}, nil
}
