package armsim

import (
	"net/http"
	"strings"
	"time"
)

const (
	creating   = "Creating"
	updating   = "Updating"
	deleting   = "Deleting"
	inProgress = "InProgress"
	succeeded  = "Succeeded"
	failed     = "Failed"
	canceled   = "Canceled"
)

// operation is the rest of a write that has been accepted.
type operation struct {
	id       string
	resource *resource
	// conclude runs if it succeeds. Undo, which may be nil, takes the write back.
	conclude func() error
	undo     func()
	fault    Fault
	// polls is how many more are answered with InProgress.
	polls int
	held  bool
	// bare says that the client was given no URL, so that a GET of the resource is a poll.
	bare bool
	// instant says that it ended before the reply, and removes that it deletes a child.
	instant, removes bool
	timer            *time.Timer
	status           string
	failure          *failure
	started, ended   time.Time
}

func busy(r *resource) *failure {
	if r.kind == networkKind {
		return conflict("AnotherOperationInProgress", "Another operation on %s is in progress.", r.id)
	}
	return fail(http.StatusTooManyRequests, "RetryableError", "Another operation on %s is in progress. Try again.", r.id).because("RetryableErrorDueToAnotherOperation")
}

// checkIdle refuses a write that cannot overtake the operation under way.
func (s *Server) checkIdle(r *resource) error {
	switch {
	case r == nil:
	case ofNetwork(r.kind) && r.operation != nil && (!s.behaviour.Supersede || r.state == deleting):
		return busy(r)
	case r.state == deleting:
		return conflict("OperationNotAllowed", "%s is marked for deletion.", nameOf(r.id)).unconfirmed()
	}
	return nil
}

func (s *Server) supersede(r *resource) {
	if r == nil || r.operation == nil {
		return
	}
	overtaken := conflict("OperationPreempted", "A more recent operation has preempted this one.")
	if ofNetwork(r.kind) {
		overtaken = conflict("Canceled", "A later operation on %s has superseded this one.", r.id).because("CanceledAndSupersededDueToAnotherOperation")
	}
	r.operation.end(canceled, overtaken)
}

func (s *Server) begin(r *resource, state string, fault Fault, conclude func() error, undo func()) *operation {
	s.supersede(r)
	op := &operation{
		id: newGUID(), resource: r, conclude: conclude, undo: undo, fault: fault,
		polls: s.behaviour.Polls, held: fault.When == Hold || fault.late() && fault.Until != nil, status: inProgress, started: time.Now(),
	}
	r.operation, r.state, s.operations[op.id] = op, state, op
	op.timer = time.AfterFunc(s.behaviour.Unattended, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finish(op)
	})
	if op.held {
		go func() {
			select {
			case <-s.closed:
			case <-fault.Until:
				s.mu.Lock()
				defer s.mu.Unlock()
				op.held = false
				s.finish(op)
			}
		}()
	}
	return op
}

func (op *operation) end(status string, why *failure) {
	op.timer.Stop()
	op.status, op.failure, op.ended = status, why, time.Now()
	op.resource.operation, op.conclude, op.undo = nil, nil, nil
}

// finish does nothing to an operation that is held, or has ended.
func (s *Server) finish(op *operation) {
	if op.status != inProgress || op.held {
		return
	}
	r := op.resource
	var err error
	switch {
	case r.gone:
		err = fail(http.StatusNotFound, "NotFound", "%s has been deleted.", r.id)
	case op.fault.late():
		err = op.fault.failure()
		if op.undo != nil && (op.fault.When == LateUndone || op.removes) {
			op.undo()
		}
	default:
		err = op.conclude()
	}
	if ofNetwork(r.kind) && !op.instant || r.kind == vmKind && r.state == creating {
		r.touch()
	}
	if err != nil {
		r.state = failed
		op.end(failed, asFailure(err))
		return
	}
	r.state = succeeded
	op.end(succeeded, nil)
}

// poll returns the status to report.
func (s *Server) poll(op *operation) string {
	if op.polls > 0 {
		op.polls--
		if op.status == inProgress {
			op.timer.Reset(s.behaviour.Unattended)
		}
		return inProgress
	}
	s.finish(op)
	return op.status
}

// Settle ends, now, every operation that is not held.
func (s *Server) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.all() {
		if r.operation != nil {
			s.finish(r.operation)
		}
	}
}

// announce adds the headers by which a client follows an operation.
func (s *Server) announce(answer *reply, op *operation, call *Call, withLocation bool) {
	r := op.resource
	provider, _, _ := strings.Cut(typeOf(r.id), "/")
	base := s.URL + subscriptionOf(r.id) + "/providers/" + provider + "/locations/" + Text(r.body, "location")
	rest := "/" + op.id + "?api-version=" + call.Query.Get("api-version")
	status, result := base+"/operations"+rest, base+"/operationResults"+rest
	if r.kind == diskKind || r.kind == snapshotKind {
		status = base + "/DiskOperations" + rest
	}
	if !ofNetwork(r.kind) {
		result = status + "&monitor=true"
	}
	if r.kind == groupKind {
		result = s.URL + subscriptionOf(r.id) + "/operationresults" + rest
	} else {
		answer.set("Azure-AsyncOperation", status)
	}
	if withLocation {
		answer.set("Location", result)
	}
	answer.retryAfter = s.behaviour.PollAfter
}

func isPoll(path string) bool {
	collection := keyOf(nameOf(above(path)))
	return groupOf(path) == "" && (collection == "operations" || collection == "operationresults" || collection == "diskoperations")
}

func (s *Server) answerPoll(call *Call) (*reply, error) {
	op := s.operations[nameOf(call.Path)]
	if op == nil {
		return nil, fail(http.StatusNotFound, "NotFound", "There is no such operation.")
	}
	r, status, answer := op.resource, s.poll(op), &reply{status: http.StatusOK}
	if status == inProgress {
		answer.retryAfter = s.behaviour.PollAfter
	}
	if call.Query.Has("monitor") || strings.EqualFold(nameOf(above(call.Path)), "operationResults") {
		switch {
		case status == inProgress:
			answer.status = http.StatusAccepted
			answer.set("Location", s.URL+call.Path+"?"+call.Query.Encode())
		case op.failure != nil:
			return nil, op.failure
		case !r.gone:
			answer.body = s.view(r)
		}
		return answer, nil
	}
	answer.body = Object{"status": status}
	if status != inProgress && op.failure != nil {
		answer.body["error"] = s.errorBody(op.failure)
	}
	if !ofNetwork(r.kind) {
		answer.body["name"], answer.body["startTime"] = op.id, timestamp(op.started)
		if status != inProgress {
			answer.body["endTime"] = timestamp(op.ended)
		}
	}
	if (r.kind == diskKind || r.kind == snapshotKind) && status == succeeded && !r.gone {
		Set(answer.body, "properties.output", s.view(r))
	}
	return answer, nil
}
