package armsim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Call is one request to ARM. Requests for tokens are [Server.Logins].
type Call struct {
	Method, Path string
	// Type is such as Microsoft.Network/loadBalancers, for a resource and for its list alike.
	Type                            string
	Query                           url.Values
	IfMatch, IfNoneMatch, UserAgent string
	Body                            []byte
	// Poll says that it asks about an operation.
	Poll bool

	// The rest is set when the call is answered, and so not yet for a hook.
	Status int
	// Code is that of the error, if any.
	Code string
	// Client is the id that the token was issued to.
	Client string
	// Actions are those that its role was asked for, in lower case.
	Actions []string
}

// Writes reports whether the call asks for a change.
func (c Call) Writes() bool { return c.Method != http.MethodGet && c.Method != http.MethodHead }

// Is reports whether the call has the method, or "" for any, and is about a resource or a list
// whose type ends so, in any letter case: c.Is("PUT", "loadBalancers").
func (c Call) Is(method, kind string) bool {
	return (method == "" || method == c.Method) && strings.HasSuffix("/"+keyOf(c.Type), "/"+keyOf(kind))
}

func (c Call) String() string {
	path := c.Path
	if _, rest, ok := strings.Cut(path, "/providers/"); ok {
		path = rest
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s %d %s", c.Method, path, c.Status, c.Code))
}

// Calls is a part of the log, in order of arrival.
type Calls []Call

// Where returns the calls that match.
func (calls Calls) Where(matches func(Call) bool) Calls {
	return slices.DeleteFunc(slices.Clone(calls), func(c Call) bool { return !matches(c) })
}

// Writes returns those that ask for a change, refused or not.
func (calls Calls) Writes() Calls { return calls.Where(Call.Writes) }

// Reads returns the GETs, but for polls.
func (calls Calls) Reads() Calls {
	return calls.Where(func(c Call) bool { return !c.Writes() && !c.Poll })
}

// To returns those for which [Call.Is] holds.
func (calls Calls) To(method, kind string) Calls {
	return calls.Where(func(c Call) bool { return c.Is(method, kind) })
}

func (calls Calls) String() string {
	var lines strings.Builder
	for _, c := range calls {
		lines.WriteString("\n\t" + c.String())
	}
	return lines.String()
}

// Calls returns the log since the start or the last ResetCalls.
func (s *Server) Calls() Calls {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := make(Calls, len(s.calls))
	for i, c := range s.calls {
		calls[i] = *c
	}
	return calls
}

// ResetCalls empties the log.
func (s *Server) ResetCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = nil
}

// Moment is the point in a call at which a Fault strikes.
type Moment string

// The moments. On a call that starts no operation, Late and LateUndone mean Before, and Hold does nothing.
const (
	// Before answers with an error, and does nothing.
	Before Moment = "before"
	// After acts, and then answers with an error.
	After Moment = "after"
	// Late accepts a write, and fails its operation. The resource is Failed and holds what was
	// sent, but nothing follows from it: no address, attachment or deletion.
	Late Moment = "late"
	// LateUndone is Late, but a resource that existed holds what it held before.
	LateUndone Moment = "late-undone"
	// Hang neither acts nor answers until Until is closed, or the client gives up.
	Hang Moment = "hang"
	// HangAfter acts, and then hangs.
	HangAfter Moment = "hang-after"
	// Hold accepts a write, and keeps its operation in progress until Until is closed.
	Hold Moment = "hold"
)

// Fault is what a hook does to a call. The zero Fault does nothing.
type Fault struct {
	When Moment
	// Status is 500 by default, which the SDK retries. Code and Message have defaults too.
	Status                int
	Code, Detail, Message string
	RetryAfter            time.Duration
	// Until ends a Hang, HangAfter or Hold when it is closed, and delays a late failure if set.
	Until <-chan struct{}
}

func (f Fault) late() bool { return f.When == Late || f.When == LateUndone }

// lingers reports whether the fault needs an operation that outlasts the reply.
func (f Fault) lingers() bool { return f.late() || f.When == Hold }

func (f Fault) failure() *failure {
	return &failure{
		status: cmp.Or(f.Status, http.StatusInternalServerError), code: cmp.Or(f.Code, "InternalServerError"),
		detail: f.Detail, message: cmp.Or(f.Message, "A test has made this call fail."), retryAfter: f.RetryAfter,
	}
}

type hook struct{ decide func(Call) Fault }

// Hook shows each call to a function before anything is done about it, until it is removed.
// The function may block, and may use the Server: to act as another tool between a client's
// read and its write, Edit the resource on seeing the write. Calls can arrive concurrently.
// Of several hooks, the first that returns a Fault decides.
func (s *Server) Hook(decide func(Call) Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &hook{decide}
	s.hooks = append(s.hooks, h)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hooks = slices.DeleteFunc(s.hooks, func(other *hook) bool { return other == h })
	}
}

// Once gives the fault to the next call for which [Call.Is] holds. The channel is closed when
// that call has arrived.
func (s *Server) Once(method, kind string, fault Fault) (arrived <-chan struct{}) {
	var used atomic.Bool
	signal := make(chan struct{})
	s.Hook(func(c Call) Fault {
		if !c.Is(method, kind) || used.Swap(true) {
			return Fault{}
		}
		close(signal)
		return fault
	})
	return signal
}

func (s *Server) arrive(call *Call) Fault {
	s.mu.Lock()
	s.calls = append(s.calls, call)
	hooks := slices.Clone(s.hooks)
	s.mu.Unlock()
	for _, h := range hooks {
		if fault := h.decide(*call); fault.When != "" {
			return fault
		}
	}
	return Fault{}
}
