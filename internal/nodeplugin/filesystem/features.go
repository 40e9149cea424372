package filesystem

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"
)

// The tools come from the distribution that built the image, and their defaults follow its kernel. A disk is formatted
// once, and must mount on every node.

// ext4Features replaces the defaults, which from e2fsprogs 1.47 may include an orphan file. After a crash, a kernel
// before 5.15 would not mount that for writing.
const ext4Features = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg," +
	"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

// xfsOptions turns off what Linux 5.10 lacks, or 4.19 if the kernel is older. mkfs.xfs refuses an option that it does
// not know, so only the features that are on in the output of its dry run are named.
func xfsOptions(dryRun, kernelRelease string) []string {
	off := [][2]string{{"-m", "rmapbt"}, {"-m", "metadir"}, {"-i", "nrext64"}, {"-i", "exchange"}, {"-n", "parent"}}
	// Without bigtime, timestamps end in 2038, so it is kept wherever it works.
	if kernel, err := version.ParseGeneric(kernelRelease); err != nil || kernel.LessThan(version.MajorMinor(5, 10)) {
		off = append(off, [2]string{"-m", "bigtime"}, [2]string{"-m", "inobtcount"})
	}
	planned := strings.Fields(strings.ReplaceAll(dryRun, ",", " "))
	var options []string
	for _, feature := range off {
		if flag, name := feature[0], feature[1]; slices.Contains(planned, name+"=1") {
			options = append(options, flag, name+"=0")
		}
	}
	return options
}

// kernelRelease is empty if the kernel does not say.
func kernelRelease() string {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return ""
	}
	return unix.ByteSliceToString(name.Release[:])
}
