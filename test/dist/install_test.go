package dist_test

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/tropopause/tropopause"

// goInstall installs the programs from a git repository on disk, and returns their folder.
func goInstall(t *testing.T, compiled string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("go install tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()

	shared := strings.TrimSpace(run(t, root, os.Environ(), "go", "env", "GOMODCACHE"))
	bin, cache := t.TempDir(), t.TempDir()
	// The made-up version must stay out of the user's cache, where it would be taken for a release.
	linkAllBut(t, shared, cache, module, "cache/download/"+module, "cache/vcs")

	env := append(gitEnv(),
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url."+fileURL(publish(t))+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPROXY="+fileURL(filepath.Join(shared, "cache", "download")), "GONOPROXY="+module, "GOSUMDB=off", "GOTOOLCHAIN=local",
		"HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=",
		"GOMODCACHE="+cache, "GOBIN="+bin, "CGO_ENABLED=0",
		// With -trimpath, what is compiled does not depend on where the cache is. Go's index of a cache does.
		"GOFLAGS=-trimpath -modcacherw", "GODEBUG=goindex=0",
	)
	self, err := os.Executable()
	check(t, err)
	printed := run(t, t.TempDir(), append(env, compiledVariable+"="+compiled),
		"go", "install", "-v", "-toolexec='"+self+"'", "-ldflags=-s -w", module+"/cmd/...@"+version)
	for line := range strings.Lines(printed) {
		if !strings.Contains(line, module) {
			t.Fatalf("go install must use the checkout's dependencies, as they are already compiled, but it printed:\n%s", printed)
		}
	}
	return bin
}

// publish returns a repository that holds the working tree, committed or not, under the version's tag.
func publish(t *testing.T) string {
	repository := t.TempDir()
	git := func(args ...string) {
		t.Helper()
		run(t, root, gitEnv(), "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com", "--git-dir", repository}, args...)...)
	}
	git("init", "--bare")
	git("--work-tree=.", "add", "--all")
	git("--work-tree=.", "commit", "--message", "Publish")
	git("tag", version)
	return repository
}

// gitEnv hides the user's settings, and the repository that a hook would name.
func gitEnv() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GIT_") })
	return append(env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
}

func fileURL(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }

// linkAllBut makes the folder to show what is in from, except for some relative paths.
func linkAllBut(t *testing.T, from, to string, hidden ...string) {
	check(t, os.MkdirAll(to, 0o755))
	entries, err := os.ReadDir(from)
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	for _, entry := range entries {
		name := entry.Name()
		var below []string
		for _, path := range hidden {
			if rest, ok := strings.CutPrefix(path, name+"/"); ok {
				below = append(below, rest)
			}
		}
		if unversioned, _, _ := strings.Cut(name, "@"); slices.Contains(hidden, unversioned) {
			continue
		}
		if len(below) > 0 {
			linkAllBut(t, filepath.Join(from, name), filepath.Join(to, name), below...)
		} else {
			check(t, os.Symlink(filepath.Join(from, name), filepath.Join(to, name)))
		}
	}
}
