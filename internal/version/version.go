// Package version says which build of Tropopause is running.
package version

import "runtime/debug"

const (
	// Module is the path of the Tropopause module.
	Module = "github.com/tropopause/tropopause"
	// Symbol is the variable that the linker's -X flag sets to the version.
	Symbol = Module + "/internal/version.release"
	// Unreleased is the version of a build that was given none.
	Unreleased = "v0.0.0-dev"
)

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
			if m.Path == Module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return Unreleased
}
