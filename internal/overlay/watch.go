package overlay

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

type event struct {
	Type    watch.EventType `json:"type"`
	Object  json.RawMessage `json:"object"`
	version int64
}

// watch streams the overlay's changes alone. A watch of part of a resource stays silent.
func (o *Overlay) watch(c call) *http.Response {
	query := c.request.URL.Query()
	if query.Get("sendInitialEvents") == "true" {
		// An informer then lists, as it does with an older server.
		refusal, _ := respond(c.request, nil, apierrors.NewBadRequest("lists are not streamed")) // A status always encodes.
		return refusal
	}
	seen, _ := strconv.ParseInt(query.Get("resourceVersion"), 10, 64) // With none, all are new.
	r := o.resourceOf(c.resource())
	reader, writer := io.Pipe()
	body := &stream{PipeReader: reader, closed: make(chan struct{})}
	go func() {
		defer writer.Close()
		for sent := 0; ; {
			o.mu.Lock()
			events, changed := r.events[sent:], r.changed
			o.mu.Unlock()
			for _, e := range events {
				if sent++; e.version > seen && c.whole() && json.NewEncoder(writer).Encode(e) != nil {
					return
				}
			}
			select {
			case <-changed:
			case <-body.closed:
				return
			case <-c.request.Context().Done():
				return
			}
		}
	}()
	return response(c.request, http.StatusOK, body)
}

// stream tells its writer when it is closed.
type stream struct {
	*io.PipeReader
	once   sync.Once
	closed chan struct{}
}

func (s *stream) Close() error {
	s.once.Do(func() { close(s.closed) })
	return s.PipeReader.Close()
}
