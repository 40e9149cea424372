// Package version says which build of Tropopause is running.
package version

import "runtime/debug"

const module = "github.com/tropopause/tropopause"

// release is set by the linker in builds from a checkout.
var release string

// String returns the version that the linker set, else that of the Tropopause
// module in this binary, which may be a vendor's.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "v0.0.0-dev"
}
