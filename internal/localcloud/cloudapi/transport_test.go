package cloudapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

func TestABrokenAnswerIsNeitherAnEmptyListNorARefusal(t *testing.T) {
	for name, body := range map[string]string{
		"no body":           "",
		"no result":         "{}",
		"no items":          `{"result":{}}`,
		"cut short":         `{"result":{"items":[`,
		"another server's":  "404 page not found",
		"pages without end": `{"result":{"items":[],"next":"a"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			at := cloudapi.Endpoint{Socket: filepath.Join(dir, "socket"), TokenFile: filepath.Join(dir, "token")}
			if err := os.WriteFile(at.TokenFile, []byte("token"), 0o600); err != nil {
				t.Fatal(err)
			}
			listener, err := cloudapi.Listen(at.Socket)
			if err != nil {
				t.Fatal(err)
			}
			answered := make(chan struct{}, 2)
			server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				answered <- struct{}{}
				_, _ = io.WriteString(w, body)
			})}}
			server.Start()
			defer server.Close()

			instances, err := cloudapi.NewClient(at).ListInstances(t.Context())
			if err == nil || cloudapi.CodeOf(err) != "" || len(answered) == 0 {
				t.Errorf("got %v, %v after %d answers", instances, err, len(answered))
			}
		})
	}
}
