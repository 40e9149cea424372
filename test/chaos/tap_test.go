package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

// tap stands between the replicas and the cloud. It counts their calls, and can
// keep a reply from one.
type tap struct {
	cloud *http.Transport

	mu     sync.Mutex
	counts cloudapi.Calls
	last   *replica

	trapMu sync.Mutex
	// trap is the operation whose reply is to be kept, and bait the name in its request.
	trap   cloudapi.Operation
	bait   string
	victim *replica
}

func newTap(socket string) *tap {
	return &tap{counts: cloudapi.Calls{}, cloud: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return cloudapi.Dial(ctx, socket) },
	}}
}

// listen serves one replica.
func (r *referee) listen(t *testing.T, socket string, caller *replica) {
	listener := looptest.Must(cloudapi.Listen(socket))(t)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if err := r.relay(w, request, caller); err != nil {
			panic(http.ErrAbortHandler)
		}
	})}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	t.Cleanup(func() { server.Close() })
}

func (r *referee) relay(w http.ResponseWriter, request *http.Request, caller *replica) error {
	ctx, operation := request.Context(), cloudapi.Operation(path.Base(request.URL.Path))
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return err
	}
	r.count(operation, caller)
	if err := r.judge(ctx, operation, body); err != nil {
		if ctx.Err() == nil {
			r.harm("%s could not be judged: %v", operation, err)
		}
		return err
	}
	// The host is a placeholder: the transport dials nothing but the cloud's socket.
	forward, err := http.NewRequestWithContext(ctx, request.Method, "http://localhost"+request.URL.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	forward.Header = request.Header.Clone()
	reply, err := r.cloud.RoundTrip(forward)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK && r.springs(operation, body, caller) {
		<-ctx.Done()
		return errors.New("the reply was kept")
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	_, err = io.Copy(w, reply.Body)
	return err
}

func (t *tap) count(operation cloudapi.Operation, caller *replica) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[operation]++
	t.last = caller
}

// calls counts these operations, or all if none is named.
func (t *tap) calls(operations ...cloudapi.Operation) (sum int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for operation, count := range t.counts {
		if len(operations) == 0 || slices.Contains(operations, operation) {
			sum += count
		}
	}
	return sum
}

func (t *tap) lastCaller() *replica {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last
}

func (t *tap) forgetLeader() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = nil
}

// setTrap holds replies back while provoke runs, so that none slips past.
func (t *tap) setTrap(operation cloudapi.Operation, provoke func() string) {
	t.trapMu.Lock()
	defer t.trapMu.Unlock()
	t.trap, t.bait, t.victim = operation, provoke(), nil
}

func (t *tap) springs(operation cloudapi.Operation, body []byte, caller *replica) bool {
	t.trapMu.Lock()
	defer t.trapMu.Unlock()
	if operation != t.trap || !strings.Contains(string(body), t.bait+`"`) {
		return false
	}
	t.trap, t.victim = "", caller
	return true
}

func (t *tap) caught() *replica {
	t.trapMu.Lock()
	defer t.trapMu.Unlock()
	return t.victim
}
