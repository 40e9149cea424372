package armsim

import (
	"encoding/json"
	"io"
	"math"
	"net/http"
	"reflect"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

type reply struct {
	status     int
	header     http.Header
	body       Object
	retryAfter time.Duration
}

func (r *reply) set(key, value string) {
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set(key, value)
}

func (r *reply) send(w http.ResponseWriter) {
	for key, values := range r.header {
		w.Header()[key] = values
	}
	if r.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(r.retryAfter.Seconds()))))
	}
	if r.body == nil {
		w.WriteHeader(r.status)
		return
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // The client may have gone.
}

func (s *Server) refusal(err error) *reply {
	f := asFailure(err)
	return &reply{status: f.status, body: Object{"error": s.errorBody(f)}, retryAfter: f.retryAfter}
}

func (s *Server) serveARM(w http.ResponseWriter, r *http.Request) {
	const largestBody = 4 << 20
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, largestBody))
	if err != nil {
		(&reply{status: http.StatusRequestEntityTooLarge, body: Object{"error": Object{"code": "RequestContentTooLarge", "message": "A body can have 4 MiB."}}}).send(w)
		return
	}
	call := &Call{
		Method: r.Method, Path: strings.TrimSuffix(r.URL.Path, "/"), Query: r.URL.Query(), Body: body,
		IfMatch: r.Header.Get("If-Match"), IfNoneMatch: r.Header.Get("If-None-Match"), UserAgent: r.UserAgent(),
	}
	call.Type, call.Poll = typeOf(call.Path), isPoll(call.Path)
	fault := s.arrive(call)
	if fault.When == Hang && !s.await(r, fault.Until) {
		panic(http.ErrAbortHandler)
	}
	answer, answered := s.answer(call, r.Header.Get("Authorization"), fault)
	if s.options.Answered != nil {
		s.options.Answered(answered)
	}
	if fault.When == HangAfter && !s.await(r, fault.Until) {
		panic(http.ErrAbortHandler)
	}
	answer.send(w)
}

// await reports whether the client is still there when until is closed.
func (s *Server) await(r *http.Request, until <-chan struct{}) bool {
	select {
	case <-until:
		return true
	case <-r.Context().Done():
	case <-s.closed:
	}
	return false
}

func (s *Server) answer(call *Call, authorization string, fault Fault) (*reply, Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer, err := s.act(call, authorization, fault)
	if fault.When == After {
		err = fault.failure()
	}
	if err != nil {
		answer = s.refusal(err)
	}
	s.reportBuckets(call, answer)
	s.varyCase(answer.body)
	call.Status, call.Code = answer.status, Text(answer.body, "error.code")
	return answer, *call
}

func (s *Server) act(call *Call, authorization string, fault Fault) (answer *reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fail(http.StatusNotImplemented, "SimulatorBug", "%v: %s", cause, debug.Stack())
		}
	}()
	if fault.When == Before || fault.late() && (!call.Writes() || call.Method == http.MethodPost) {
		return nil, fault.failure()
	}
	if call.Client, err = s.authenticate(authorization); err != nil {
		return nil, err
	}
	if err := s.checkThrottle(call); err != nil {
		return nil, err
	}
	var sent Object
	switch {
	case !wellFormed(call.Path):
		return nil, fail(http.StatusNotFound, "MissingSubscription", "The path names no subscription.")
	case call.Query.Get("api-version") == "":
		return nil, invalid("MissingApiVersionParameter", "The query parameter api-version is required.")
	case call.Method == http.MethodPut, call.Method == http.MethodPatch, len(call.Body) > 0:
		if sent, err = parse(call.Body); err != nil {
			return nil, invalid("InvalidRequestContent", "The body cannot be read: %v.", err)
		}
	}
	if err := s.authorize(call, sent); err != nil {
		return nil, err
	}
	switch method := call.Method; {
	case method == http.MethodGet:
		return s.answerGet(call)
	case method == http.MethodPost && kindOf(call.Path) == balancerKind+"/migratetoipbased":
		return s.answerMigration(above(call.Path), sent)
	case isCollection(call.Path):
	case method == http.MethodPut:
		return s.answerPut(call, sent, fault)
	case method == http.MethodPatch:
		return s.answerPatch(call, sent, fault)
	case method == http.MethodDelete:
		return s.answerDelete(call, fault)
	}
	return nil, fail(http.StatusMethodNotAllowed, "MethodNotAllowed", "The simulator has no %s of %s.", call.Method, call.Type)
}

// checkWritable applies the conditions of a call, and the lock of an operation.
func (s *Server) checkWritable(call *Call) error {
	r, body := s.find(call.Path)
	stale := func(format string, args ...any) error {
		f := fail(http.StatusPreconditionFailed, "PreconditionFailed", format, args...)
		if ofNetwork(kindOf(call.Path)) {
			f.detail = "PreconditionFailedEtagMismatch"
		}
		return f
	}
	if _, isChild := childShape(kindOf(call.Path)); isChild {
		r = s.resources[keyOf(parentOf(call.Path))]
	}
	bare := func(etag string) string { return strings.Trim(strings.TrimPrefix(etag, "W/"), `"`) }
	switch {
	case call.IfNoneMatch == "*" && body != nil && !s.behaviour.IgnoreIfNoneMatch:
		return stale("%s already exists.", call.Path)
	case !hasETag(kindOf(call.Path)), r == nil && kindOf(call.Path) == instanceKind:
	case call.IfMatch == "":
		if body != nil && s.behaviour.RequireIfMatch {
			return fail(http.StatusPreconditionRequired, "PreconditionRequired", "A write to %s needs If-Match.", call.Path)
		}
	case r == nil:
		return stale("If-Match is %s, but %s does not exist.", call.IfMatch, call.Path)
	case call.IfMatch != "*" && bare(call.IfMatch) != bare(r.etag):
		return stale("If-Match is %s, but the ETag of %s is %s.", call.IfMatch, r.id, r.etag)
	}
	return s.checkIdle(r)
}

func (s *Server) answerPut(call *Call, sent Object, fault Fault) (*reply, error) {
	if kindOf(call.Path) != groupKind {
		if err := s.missingAbove(call.Path); err != nil {
			return nil, err
		}
	}
	if err := s.checkWritable(call); err != nil {
		return nil, err
	}
	_, existing := s.find(call.Path)
	w, err := s.newWrite(call.Path, clone(sent), false)
	if err != nil {
		return nil, err
	}
	r, before := w.old, w.before()
	unchanged := r != nil && r.state == succeeded && reflect.DeepEqual(before, w.body)
	instant := !fault.lingers() && endsAtOnce(w, unchanged)
	if !unchanged || w.kind == vmKind {
		r = s.accept(w)
	}
	state, undo := updating, func() { s.commit(r, before) }
	if before == nil {
		undo = nil
		if w.kind == vmKind || w.kind == setKind {
			state = creating
		}
	}
	op := s.begin(r, state, fault, func() error { return s.conclude(r) }, undo)
	op.bare = w.kind == vmKind && before != nil && (unchanged && !fault.lingers() || s.behaviour.BareVMUpdates)
	if instant {
		op.instant, op.polls = true, 0
		s.finish(op)
	}
	answer := &reply{status: http.StatusOK, body: s.viewOf(call.Path)}
	isDisk := w.kind == diskKind || w.kind == snapshotKind
	if isDisk {
		answer.status = http.StatusAccepted
		trimDiskReply(answer.body, sent)
	} else if existing == nil {
		answer.status = http.StatusCreated
	}
	if !op.bare && (!instant || ofNetwork(w.kind) && w.kind != nicKind) {
		s.announce(answer, op, call, isDisk)
	}
	if r.etag != "" && !ofNetwork(r.kind) {
		answer.set("ETag", r.etag)
	}
	return answer, nil
}

// endsAtOnce reports whether the reply to a write already says Succeeded.
func endsAtOnce(w *write, unchanged bool) bool {
	switch {
	case !ofNetwork(w.kind):
		return w.kind == groupKind || !modelled(w.kind)
	case w.kind == nicKind:
		return unchanged || w.old == nil
	case w.kind == balancerKind && w.child == "":
		return unchanged || len(w.children("loadBalancingRules")) == 0
	}
	return unchanged
}

func (s *Server) answerPatch(call *Call, sent Object, fault Fault) (*reply, error) {
	if err := s.missing(call.Path); err != nil {
		return nil, err
	}
	if ofNetwork(kindOf(call.Path)) {
		// The network provider patches only tags.
		body := s.viewOf(call.Path)
		Set(body, "tags", sent["tags"])
		sent = body
	}
	return s.answerPut(call, sent, fault)
}

func (s *Server) answerDelete(call *Call, fault Fault) (*reply, error) {
	if err := s.missing(call.Path); err != nil {
		if code := asFailure(err).code; s.behaviour.AbsentDeleteIs404 || code != "ResourceNotFound" && code != "NotFound" {
			return nil, err
		}
		return &reply{status: http.StatusNoContent}, nil
	}
	if err := s.checkWritable(call); err != nil {
		return nil, err
	}
	r, _ := s.find(call.Path)
	var op *operation
	if r.key == keyOf(call.Path) {
		if err := s.checkDeletable(r); err != nil {
			return nil, err
		}
		op = s.begin(r, deleting, fault, func() error { s.erase(r); return nil }, nil)
	} else {
		w, err := s.newWrite(call.Path, nil, false)
		if err != nil {
			return nil, err
		}
		before := r.body
		op = s.begin(s.accept(w), updating, fault, func() error { return nil }, func() { s.commit(r, before) })
		op.removes = true
	}
	answer := &reply{status: http.StatusAccepted}
	if r.kind == nicKind && !r.used && !fault.lingers() {
		answer.status = http.StatusOK
		s.finish(op)
	}
	s.announce(answer, op, call, true)
	return answer, nil
}
