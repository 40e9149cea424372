package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// aptOverrides is read after the machine's configuration. The hooks act on the
// machine itself, and the catalogues of desktop programs are large.
const aptOverrides = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::Contents-deb;
Acquire::Languages "none";
`

// apt uses the machine's sources, keys and proxies, with a state of its own in
// which nothing is installed and the one architecture is the wanted one.
type apt struct {
	downloads string
	options   []string
}

// newApt fetches the lists of packages into dir, an empty folder.
func newApt(ctx context.Context, dir, arch string) (*apt, error) {
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	err = errors.Join(
		os.MkdirAll(in("lists/partial"), 0o755),
		os.MkdirAll(in("cache/archives/partial"), 0o755),
		os.Mkdir(in("downloads"), 0o755),
		os.WriteFile(in("status"), nil, 0o644),
		os.WriteFile(in("apt.conf"), []byte(aptOverrides), 0o644),
	)
	if err != nil {
		return nil, err
	}
	a := &apt{downloads: in("downloads"), options: []string{
		"-c", in("apt.conf"),
		"-o", "Dir::State=" + dir,
		"-o", "Dir::State::lists=" + in("lists"),
		"-o", "Dir::State::status=" + in("status"),
		"-o", "Dir::Cache=" + in("cache"),
		"-o", "Dir::Cache::archives=" + in("cache/archives"),
		"-o", "Dir::Cache::pkgcache=" + in("cache/pkgcache.bin"),
		"-o", "Dir::Cache::srcpkgcache=",
		"-o", "APT::Architecture=" + arch,
		"-o", "APT::Architectures::=" + arch,
		// Run by root, apt would download as a user who cannot reach dir.
		"-o", "APT::Sandbox::User=" + me.Username,
	}}
	// Without the list of security updates, an older package would be taken in silence.
	_, err = a.run(ctx, "apt-get", "--error-on=any", "update")
	return a, err
}

// currentNames follows the libraries that Debian 13 renamed for their 64-bit time.
func (a *apt) currentNames(ctx context.Context, names []string) ([]string, error) {
	output, err := a.run(ctx, "apt-cache", "pkgnames", "lib")
	if err != nil {
		return nil, err
	}
	libraries, current := strings.Fields(output), slices.Clone(names)
	for i, name := range names {
		if slices.Contains(libraries, name+"t64") {
			current[i] += "t64"
		}
	}
	return current, nil
}

// download takes each package as NAME or NAME=VERSION.
func (a *apt) download(ctx context.Context, wanted []string) ([]*Package, error) {
	if _, err := a.run(ctx, "apt-get", append([]string{"download"}, wanted...)...); err != nil {
		return nil, err
	}
	return readFolder(a.downloads)
}

func (a *apt) run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, slices.Concat(a.options, args)...)
	cmd.Dir, cmd.Stderr = a.downloads, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.Join(strings.Fields(program+" "+stderr.String()), " "), err)
	}
	return string(output), nil
}
