package release

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tropopause/tropopause/internal/image/imagetest"
)

const password = "open-sesame"

// serveRegistry returns the host of a registry on loopback, to which the user has logged in with a password.
func serveRegistry(t *testing.T, typed string) string {
	handler := ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host, config := server.Listener.Addr().String(), t.TempDir()
	write(t, filepath.Join(config, "config.json"), fmt.Appendf(nil, `{"auths": {%q: {"username": "admin", "password": %q}}}`, host, typed))
	t.Setenv("DOCKER_CONFIG", config)
	return host
}

func TestARegistryGetsTheImagesThatAreInTheArchives(t *testing.T) {
	prefix := serveRegistry(t, password) + "/team/tropopause/"
	out := run(t, Images, "-version", "v1.2.3", "-bin", standIns(t), "-debs", addDebs(t, t.TempDir(), "1"), "-push", prefix)
	for _, image := range []string{cloudManager, coreManager, nodePlugin} {
		tag := imagetest.Must(name.NewTag(prefix + image + ":v1.2.3"))(t)
		pushed := imagetest.Must(remote.Index(tag, remote.WithAuth(&authn.Basic{Username: "admin", Password: password})))(t)
		_, archived := imagetest.ReadArchive(t, filepath.Join(out, image+".tar"))
		if imagetest.Must(pushed.Digest())(t) != imagetest.Must(archived.Digest())(t) || len(imagetest.Images(t, pushed)) != 2 {
			t.Errorf("%s differs from its archive", tag)
		}
	}
}

func TestARefusedPushFailsAndHidesThePassword(t *testing.T) {
	const wrong = "open-barley"
	err := Images(t.Context(), []string{"-out", t.TempDir(), "-bin", standIns(t), "-push", serveRegistry(t, wrong), coreManager}, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "401") || strings.Contains(err.Error(), wrong) {
		t.Errorf("got %v", err)
	}
}

// unplugged answers every request itself.
type unplugged struct{}

func (unplugged) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPStaysOnThisMachine(t *testing.T) {
	for url, allowed := range map[string]bool{
		"https://registry.example.com": true,
		"http://localhost:5000":        true,
		"http://[::1]:5000":            true,
		"http://192.0.2.1:5000":        false,
		"http://localhost.example.com": false,
	} {
		response, err := requireTLS{unplugged{}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if err == nil {
			_ = response.Body.Close()
		}
		if (err == nil) != allowed {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
