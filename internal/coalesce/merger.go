package coalesce

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// linger follows a round that had several callers, since more are then on their way.
	linger = 50 * time.Millisecond
	// patience is how long a slow round holds up the next.
	patience = 5 * time.Second
)

// Merger answers concurrent questions in rounds. A question is put at once unless a
// round is under way, and otherwise with all the others that arrive meanwhile. So its
// round always begins after it was asked. A round's error goes to all of its callers.
type Merger[Question, Answer any] struct {
	Serve func(context.Context, []Question) (Answer, error)
	// Serial keeps rounds from overlapping, however slow they are.
	Serial bool
	// Gather, if set, runs before each round and may hold it back for more questions.
	Gather func(waiting func() []Question)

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

// Ask returns the answer to a whole round, which the caller must not change.
func (m *Merger[Question, Answer]) Ask(ctx context.Context, question Question) (answer Answer, err error) {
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

func (m *Merger[Question, Answer]) join(ctx context.Context, question *Question) *round[Question, Answer] {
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

func (m *Merger[Question, Answer]) leave(r *round[Question, Answer], question *Question) {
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

// Waiting returns the questions of the next round.
func (m *Merger[Question, Answer]) Waiting() []Question {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.next.questions()
}

func (r *round[Question, Answer]) questions() (questions []Question) {
	if r != nil {
		for _, question := range r.waiting {
			questions = append(questions, *question)
		}
	}
	return questions
}

func (m *Merger[Question, Answer]) dispatch() {
	for r, questions := m.take(); r != nil; r, questions = m.take() {
		go m.run(r, questions)
		var impatient <-chan time.Time
		if !m.Serial {
			impatient = time.After(patience)
		}
		select {
		case <-r.done:
		case <-impatient:
		}
		if len(questions) > 1 && m.Gather == nil {
			time.Sleep(linger)
		}
	}
}

func (m *Merger[Question, Answer]) take() (r *round[Question, Answer], questions []Question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Gather != nil && m.next != nil {
		m.mu.Unlock()
		m.Gather(m.Waiting)
		m.mu.Lock()
	}
	r, m.next = m.next, nil
	m.dispatching = r != nil
	return r, r.questions()
}

func (m *Merger[Question, Answer]) run(r *round[Question, Answer], questions []Question) {
	defer func() {
		// The manager's own protection does not reach this goroutine.
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("a shared call panicked: %v", cause)
		}
		r.cancel()
		close(r.done)
	}()
	r.answer, r.err = m.Serve(r.ctx, questions)
}
