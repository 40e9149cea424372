package instances

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const (
	// linger follows a round that had several callers, since more are then on their way.
	linger = 50 * time.Millisecond
	// patience is how long a slow round holds up the next.
	patience = 5 * time.Second
)

// merger answers concurrent questions in rounds. A question is put at once unless a
// round is under way, and otherwise with all the others that arrive meanwhile. So its
// round always begins after it was asked. A round's error goes to all of its callers.
type merger[Question, Answer any] struct {
	serve func(context.Context, []Question) (Answer, error)

	mu          sync.Mutex
	next        *round[Question, Answer]
	dispatching bool
}

type round[Question, Answer any] struct {
	// ctx ends when the last caller has left.
	ctx     context.Context
	cancel  context.CancelFunc
	waiting []*Question
	done    chan struct{}
	answer  Answer
	err     error
}

// ask returns the answer to a whole round, which the caller must not change.
func (m *merger[Question, Answer]) ask(ctx context.Context, question Question) (answer Answer, err error) {
	if err := ctx.Err(); err != nil {
		return answer, err
	}
	r := m.join(ctx, &question)
	select {
	case <-r.done:
		return r.answer, r.err
	case <-ctx.Done():
		m.leave(r, &question)
		return answer, ctx.Err()
	}
}

func (m *merger[Question, Answer]) join(ctx context.Context, question *Question) *round[Question, Answer] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == nil {
		m.next = &round[Question, Answer]{done: make(chan struct{})}
		m.next.ctx, m.next.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	m.next.waiting = append(m.next.waiting, question)
	if !m.dispatching {
		m.dispatching = true
		go m.dispatch()
	}
	return m.next
}

func (m *merger[Question, Answer]) leave(r *round[Question, Answer], question *Question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r.waiting = slices.DeleteFunc(r.waiting, func(q *Question) bool { return q == question })
	if len(r.waiting) == 0 {
		r.cancel()
		if m.next == r {
			m.next = nil
		}
	}
}

func (m *merger[Question, Answer]) dispatch() {
	for r, questions := m.take(); r != nil; r, questions = m.take() {
		go m.run(r, questions)
		select {
		case <-r.done:
		case <-time.After(patience):
		}
		if len(questions) > 1 {
			time.Sleep(linger)
		}
	}
}

func (m *merger[Question, Answer]) take() (r *round[Question, Answer], questions []Question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, m.next = m.next, nil
	if m.dispatching = r != nil; m.dispatching {
		for _, question := range r.waiting {
			questions = append(questions, *question)
		}
	}
	return r, questions
}

func (m *merger[Question, Answer]) run(r *round[Question, Answer], questions []Question) {
	defer func() {
		// The manager's own protection does not reach this goroutine.
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("a shared call panicked: %v", cause)
		}
		r.cancel()
		close(r.done)
	}()
	r.answer, r.err = m.serve(r.ctx, questions)
}

// distinct returns the values of all the lists, sorted so that requests are repeatable.
func distinct(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// isolate is for calls that take a list of ids and fail as a whole for one of them. It
// halves the list, one call at a time, until each such id is alone, and puts its error in
// failures. An error that no single id can have caused, such as throttling, ends it at once.
func isolate(ids []string, failures map[string]error, call func(ids []string) error) error {
	err := call(ids)
	if !account.Is(err, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed", "InvalidID", "TagLimitExceeded") {
		return err
	}
	if len(ids) == 1 {
		failures[ids[0]] = err
		return nil
	}
	for half := range slices.Chunk(ids, (len(ids)+1)/2) {
		if err := isolate(half, failures, call); err != nil {
			return err
		}
	}
	return nil
}
