package programs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// System finds programs that come with the distribution, and so are never
// fetched. It maps each name to an absolute path.
func System(names ...string) (map[string]string, error) {
	return findIn(append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"), names)
}

func findIn(dirs, names []string) (map[string]string, error) {
	found := map[string]string{}
	var missing, packages []string
	for _, name := range names {
		i := slices.IndexFunc(dirs, func(dir string) bool { return filepath.IsAbs(dir) && Executable(filepath.Join(dir, name)) })
		if i < 0 {
			missing, packages = append(missing, name), append(packages, debianPackage(name))
			continue
		}
		found[name] = filepath.Join(dirs[i], name)
	}
	if len(missing) > 0 {
		slices.Sort(packages)
		return nil, fmt.Errorf("%s: not installed; on Debian or Ubuntu, run: apt-get install %s",
			strings.Join(missing, ", "), strings.Join(slices.Compact(packages), " "))
	}
	return found, nil
}

func debianPackage(program string) string {
	switch program {
	case "ctr", "containerd-shim-runc-v2":
		return "containerd"
	case "busybox":
		return "busybox-static"
	case "iptables-restore", "iptables-save":
		return "iptables"
	case "nft":
		return "nftables"
	case "ip":
		return "iproute2"
	case "losetup", "umount":
		return "mount"
	case "blkid", "blockdev", "fsck", "nsenter", "unshare", "wipefs":
		return "util-linux"
	case "mkfs.ext4", "fsck.ext4", "e2fsck", "resize2fs", "dumpe2fs":
		return "e2fsprogs"
	case "mkfs.xfs", "xfs_growfs", "xfs_io", "xfs_repair":
		return "xfsprogs"
	case "chromedriver":
		return "chromium-driver"
	case "promtool":
		return "prometheus"
	}
	return program
}

// CNIPlugins finds the folder of the standard container network plugins.
func CNIPlugins() (dir string, err error) {
	for _, dir := range []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"} {
		if _, err := findIn([]string{dir}, []string{"loopback", "host-local", "ptp"}); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the CNI plugins are not installed; on Debian or Ubuntu, run: apt-get install containernetworking-plugins")
}
