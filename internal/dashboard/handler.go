package dashboard

import (
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"
)

//go:embed page/*.html page/*.css page/*.js page/*.svg
var page embed.FS

// With trusted types and no policy, the browser itself refuses to turn a string into markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// handler never redirects, and the page has only relative URLs: the API server's proxy
// would rewrite anything else.
type handler struct {
	observer *observer
	// gate is nil if anyone may look.
	gate *gate
}

// refusal is an answer other than a snapshot. The page shows its message.
type refusal struct {
	status  int
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		refuse(w, &refusal{http.StatusMethodNotAllowed, "The dashboard is read-only."})
	case r.URL.Path == "/snapshot":
		if err := h.serveSnapshot(w, r); err != nil {
			refuse(w, err)
		}
	case r.URL.Path == "/":
		serveFile(w, "/index.html")
	default:
		serveFile(w, r.URL.Path)
	}
}

func serveFile(w http.ResponseWriter, name string) {
	content, err := page.ReadFile("page" + name)
	if err != nil {
		refuse(w, &refusal{http.StatusNotFound, "There is no such page."})
		return
	}
	// The host's own table of types may be anything, and a browser runs no mislabelled module.
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	w.Header().Set("Content-Type", types[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(content) // An error means that the client has gone.
}

func (h *handler) serveSnapshot(w http.ResponseWriter, r *http.Request) error {
	if h.gate != nil {
		if err := h.gate.admit(r.Context(), r.Header.Get(TokenHeader)); err != nil {
			return err
		}
	}
	latest, err := h.observer.latest()
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("ETag", latest.tag)
	if r.Header.Get("If-None-Match") == latest.tag {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	body := latest.plain
	header.Set("Content-Type", "application/json")
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		header.Set("Content-Encoding", "gzip")
		body = latest.zipped
	}
	_, _ = w.Write(body) // As above.
	return nil
}

func refuse(w http.ResponseWriter, err error) {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		r = &refusal{http.StatusServiceUnavailable, err.Error()}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r) // As above.
}
