//go:build realnodes

package release

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
	"github.com/tropopause/tropopause/internal/programs"
)

// useEveryTool runs in the unpacked image, in a mount namespace whose end frees its loop devices.
const useEveryTool = `
chroot=$(command -v chroot)
inside() { env -i "$IMAGE_PATH" "$chroot" . "$@"; }
mkdir dev proc tmp/volume
mount --bind /dev dev
mount -t proc proc proc

truncate -s 64M tmp/ext4
inside mkfs.ext4 -q /tmp/ext4
test "$(inside blkid -p -o value -s TYPE /tmp/ext4)" = ext4
inside mount -o loop /tmp/ext4 /tmp/volume
echo kept >tmp/volume/file
umount tmp/volume
test ! -e tmp/volume/file
truncate -s 128M tmp/ext4
inside e2fsck -fp /tmp/ext4
inside resize2fs /tmp/ext4
inside mount -o loop /tmp/ext4 /tmp/volume
test "$(cat tmp/volume/file)" = kept
test "$(($(stat -f -c '%b * %S' tmp/volume) >> 20))" -gt 100
umount tmp/volume

truncate -s 640M tmp/xfs
inside mkfs.xfs -q -d size=320m /tmp/xfs
test "$(inside blkid -p -o value -s TYPE /tmp/xfs)" = xfs
inside mount -o loop /tmp/xfs /tmp/volume
inside xfs_growfs /tmp/volume
test "$(($(stat -f -c '%b * %S' tmp/volume) >> 20))" -gt 500
umount tmp/volume
`

func TestEveryToolWorksInTheNodeImage(t *testing.T) {
	for _, tool := range tools.Programs() {
		if !strings.Contains(useEveryTool, "inside "+tool+" ") {
			t.Errorf("the script does not use %s", tool)
		}
	}
	// The other architecture's tools cannot run here, but the build fails if they lack a library.
	out := run(t, Images, "-bin", standIns(t), nodePlugin)
	_, index := imagetest.ReadArchive(t, filepath.Join(out, nodePlugin+".tar"))
	image, flat := imagetest.Images(t, index)[runtime.GOARCH], filepath.Join(out, "flat.tar")
	if err := filetree.Replace(flat, image.Files.WriteTar); err != nil {
		t.Fatal(err)
	}
	unshare := imagetest.Must(programs.System("unshare"))(t)["unshare"]
	cmd := exec.CommandContext(t.Context(), unshare, "--mount", "--propagation", "private", "sh", "-euxc", useEveryTool)
	cmd.Dir, cmd.Env = imagetest.Untar(t, flat), []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "IMAGE_PATH=" + image.Config.Env[0]}
	if printed, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v (the test needs root):\n%s", err, printed)
	}
}
