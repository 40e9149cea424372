package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
}

// machine has an empty cache, an empty PATH, and one release site on loopback,
// which is all that its finder can reach.
type machine struct {
	finder
	files    map[string]http.HandlerFunc
	requests atomic.Int32
	path     string
	cache    string
}

func newMachine(t *testing.T) *machine {
	m := &machine{files: map[string]http.HandlerFunc{}, path: t.TempDir()}
	t.Setenv(assetsVariable, "")
	t.Setenv(VersionVariable, "")
	t.Setenv("PATH", m.path)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	m.cache = filepath.Join(must(os.UserCacheDir()), "tropopause", "kubernetes-"+KubernetesVersion)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if serve, ok := m.files["http://"+r.Host+r.URL.Path]; ok {
			serve(w, r)
			return
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(site.Close)
	transport := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != site.Listener.Addr().String() {
			return nil, fmt.Errorf("the test may not reach %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	m.finder = finder{client: &http.Client{Transport: transport}, sites: sites{site.URL, site.URL, site.URL}, progress: io.Discard}
	return m
}

func text(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, content) }
}

func (m *machine) publish(name, content string) program {
	p := must(lookUp(name, "", m.sites))
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	if p.member != "" {
		sum = fmt.Sprintf("%064d  other.zip\n%s  %s\n", 0, sum, path.Base(p.url))
	}
	m.files[p.url], m.files[p.checksumURL] = text(content), text(sum)
	return p
}

func (m *machine) wantProgram(t *testing.T, name, content string) {
	t.Helper()
	path, err := m.find(t.Context(), name)
	if err != nil {
		t.Error(err)
	} else if got := string(must(os.ReadFile(path))); got != content || !Executable(path) {
		t.Errorf("%s holds %q, want a program holding %q", path, got, content)
	}
}

func (m *machine) wantError(t *testing.T, name, want string) {
	t.Helper()
	if _, err := m.find(t.Context(), name); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
}

func archive(files map[string]string) string {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	entries := tar.NewWriter(zipped)
	for name, content := range files {
		must(0, entries.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		must(io.WriteString(entries, content))
	}
	must(0, errors.Join(entries.Close(), zipped.Close()))
	return out.String()
}

func TestReleaseAddresses(t *testing.T) {
	t.Setenv(VersionVariable, "")
	for name, want := range map[string]string{
		"helm":    "https://get.helm.sh/helm-v3.19.0-*-*.tar.gz.sha256sum",
		"kubectl": "https://dl.k8s.io/release/v1.34.3/bin/*/*/kubectl.sha256",
		linter:    "https://github.com/golangci/golangci-lint/releases/download/v2.12.2/golangci-lint-2.12.2-checksums.txt",
	} {
		if got := must(lookUp(name, "", makersSites())).checksumURL; !must(path.Match(want, got)) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAssetsFolderIsFinal(t *testing.T) {
	m, assets := newMachine(t), t.TempDir()
	t.Setenv(assetsVariable, assets)
	write(t, filepath.Join(assets, "kubectl"), "mine")
	write(t, filepath.Join(m.cache, "bin", "kube-apiserver"), "cached")
	m.wantProgram(t, "kubectl", "mine")
	m.wantError(t, "kube-apiserver", "kube-apiserver is not in KUBEBUILDER_ASSETS ("+assets)
	m.wantError(t, "kubctl", `did you mean "kubectl"?`)
}

func TestRacersShareOneDownload(t *testing.T) {
	m := newMachine(t)
	m.publish("kubectl", "released")
	write(t, filepath.Join(m.cache, "staging", "kubectl"), "left by a kill")
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() { m.wantProgram(t, "kubectl", "released") })
	}
	racers.Wait()
	if got := m.requests.Load(); got != 2 {
		t.Errorf("%d requests, want one for the checksum and one for the program", got)
	}
}

func TestProgramIsUnpackedWithProgress(t *testing.T) {
	m := newMachine(t)
	t.Setenv(assetsVariable, t.TempDir())
	var progress strings.Builder
	m.progress = &progress
	m.publish(linter, archive(map[string]string{"README": "words"}))
	m.wantError(t, linter, "it has no golangci-lint-")
	m.publish(linter, archive(map[string]string{"README": "words", must(lookUp(linter, "", m.sites)).member: "lints"}))
	m.wantProgram(t, linter, "lints")
	if got := progress.String(); !strings.HasPrefix(got, "Downloading http://127.0.0.1") || !strings.HasSuffix(got, " MiB\n") {
		t.Errorf("progress: %q", got)
	}
}

func TestBadDownloadInstallsNothing(t *testing.T) {
	for want, spoil := range map[string]func(*machine, program){
		"was published":   func(m *machine, p program) { m.files[p.url] = text("changed") },
		"404 Not Found":   func(m *machine, p program) { delete(m.files, p.checksumURL) },
		"has no checksum": func(m *machine, p program) { m.files[p.checksumURL] = text("<html>\n") },
		"unexpected EOF": func(m *machine, p program) {
			m.files[p.url] = func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Length", "8")
				text("rel")(w, r)
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			m := newMachine(t)
			spoil(m, m.publish("kubectl", "released"))
			m.wantError(t, "kubectl", want)
			m.wantError(t, "kubectl", "or set KUBEBUILDER_ASSETS")
			m.publish("kubectl", "released")
			m.wantProgram(t, "kubectl", "released")
		})
	}
}

// slowLine serves a machine's files with no network, and pauses before each byte of a program.
type slowLine struct {
	files map[string]http.HandlerFunc
	pause time.Duration
}

func (l slowLine) RoundTrip(r *http.Request) (*http.Response, error) {
	recorded := httptest.NewRecorder()
	l.files[r.URL.String()](recorded, r)
	response := recorded.Result()
	if path.Ext(r.URL.Path) == ".sha256" {
		return response, nil
	}
	body, sender := io.Pipe()
	go func() {
		for _, b := range recorded.Body.Bytes() {
			select {
			case <-time.After(l.pause):
				_, _ = sender.Write([]byte{b})
			case <-r.Context().Done():
				sender.CloseWithError(context.Cause(r.Context()))
				return
			}
		}
		sender.Close()
	}()
	response.Body = body
	return response, nil
}

func TestADownloadMayBeSlowButNotSilent(t *testing.T) {
	m, content := newMachine(t), strings.Repeat("x", 60)
	m.publish("kubectl", content)
	synctest.Test(t, func(t *testing.T) {
		m.client.Transport = slowLine{m.files, time.Hour}
		m.wantError(t, "kubectl", "nothing has arrived for 2m0s")
		m.client.Transport = slowLine{m.files, time.Minute}
		m.wantProgram(t, "kubectl", content)
	})
}

// fakeConda fills the prefix with programs that hold its other arguments.
const fakeConda = `#!/bin/sh
PATH=/usr/bin:/bin
while [ "$1" != --prefix ]; do shift; done
bin=$2/bin
shift 2
mkdir -p "$bin"
for name in kube-apiserver kube-scheduler kube-controller-manager; do
	printf %s "$*" >"$bin/$name"
	chmod +x "$bin/$name"
done
`

func TestCondaIsPreferredAndUsesOneChannel(t *testing.T) {
	const args = "--override-channels --channel conda-forge kubernetes-server==" + KubernetesVersion
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		m := newMachine(t)
		write(t, filepath.Join(m.path, tool), fakeConda+"echo 'error: disk full'; exit 1\n")
		m.wantError(t, "kube-apiserver", tool+" exited (exit status 1): error: disk full")
		if left := must(os.ReadDir(filepath.Join(m.cache, "bin"))); len(left) != 0 {
			t.Errorf("a failed install left %v", left)
		}

		write(t, filepath.Join(m.path, tool), fakeConda)
		m.wantError(t, "kubectl", "kubernetes-client has no kubectl")
		m.wantProgram(t, "kube-apiserver", args)
		must(0, os.Remove(filepath.Join(m.path, tool)))
		m.wantProgram(t, "kube-scheduler", args)
		if got := m.requests.Load(); got != 0 {
			t.Errorf("%d downloads", got)
		}
	}
}

// fakePython makes an environment whose pip installs a program that holds pip's arguments.
const fakePython = `#!/bin/sh
PATH=/usr/bin:/bin
[ "$1 $2" = "-m venv" ] && mkdir "$3" "$3/bin" || exit 1
cat >"$3/bin/pip" <<END
#!/bin/sh
printf %s "\$*" >"$3/bin/moto_server"
/bin/chmod +x "$3/bin/moto_server"
[ -z "\$PIP_FAILS" ] || { echo "error: \$PIP_FAILS"; exit 1; }
END
chmod +x "$3/bin/pip"
`

func TestPythonProgramIsInstalledInPlaceAndFoundOnlyWhenWhole(t *testing.T) {
	const packages = "moto==" + motoVersion + " flask flask-cors"
	m := newMachine(t)
	m.wantError(t, "moto_server", "it needs micromamba, mamba, conda or python3")
	write(t, filepath.Join(m.path, "python3"), "#!/bin/sh\necho 'error: no ensurepip'; exit 1\n")
	m.wantError(t, "moto_server", "needs the venv module")
	write(t, filepath.Join(m.path, "python3"), fakePython)
	t.Setenv("PIP_FAILS", "disk full")
	m.wantError(t, "moto_server", "pip exited (exit status 1): error: disk full")
	t.Setenv("PIP_FAILS", "")
	m.wantProgram(t, "moto_server", "install --no-input "+packages)

	m = newMachine(t)
	write(t, filepath.Join(m.path, "python3"), fakePython)
	write(t, filepath.Join(m.path, "conda"), fakeConda)
	m.wantError(t, "moto_server", "has no moto_server")
	write(t, filepath.Join(m.path, "conda"), strings.Replace(fakeConda, "kube-scheduler", "moto_server", 1))
	m.wantProgram(t, "moto_server", "--override-channels --channel conda-forge "+packages)
}

func TestAnotherKubernetesVersionHasItsOwnFolder(t *testing.T) {
	m := newMachine(t)
	m.publish("kubectl", "newest")
	m.wantProgram(t, "kubectl", "newest")
	t.Setenv(VersionVariable, " v"+OldestKubernetes+"\r")
	m.publish("kubectl", "oldest")
	m.wantProgram(t, "kubectl", "oldest")
	for _, bad := range []string{"1.31", "latest", "1.31.4/../x"} {
		t.Setenv(VersionVariable, bad)
		m.wantError(t, "kubectl", VersionVariable+` is "`+bad+`": give a whole version`)
	}
}

func TestEveryMissingSystemProgramIsNamedWithItsPackage(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "runc"), "here")
	if found, err := findIn([]string{t.TempDir(), dir}, []string{"runc"}); err != nil || found["runc"] != filepath.Join(dir, "runc") {
		t.Errorf("got %v and %v", found, err)
	}
	_, err := findIn([]string{dir}, []string{"ctr", "runc", "containerd", "mkfs.xfs"})
	const want = "ctr, containerd, mkfs.xfs: not installed; on Debian or Ubuntu, run: apt-get install containerd xfsprogs"
	if err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
