package arm

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/coalesce"
)

// Change brings one owner's entries in a draft up to date. It makes no call, may be run many
// times, and reports whether it changed anything. The draft of an absent resource has no ID.
type Change[T any] func(draft *T) (changed bool, err error)

// Writer stores a draft of base, which is nil if the resource is absent. It returns nil if it
// removed the resource.
type Writer[T any] func(ctx context.Context, base *Resource[T], draft *T) (*Resource[T], error)

// Editor merges concurrent changes to one resource into one conditional write.
type Editor[T any] struct {
	client *Client
	id     ID
	write  Writer[T]
	reads  coalesce.Merger[struct{}, *Resource[T]]
	rounds coalesce.Merger[*edit[T], map[*edit[T]]outcome[T]]
	burst  burst
}

type edit[T any] struct {
	owner string
	// mu keeps the change from running once its caller has left.
	mu     sync.Mutex
	change Change[T]
}

type outcome[T any] struct {
	resource *Resource[T]
	err      error
}

// NewEditor returns an editor that stores drafts with write, or with Put if that is nil.
func NewEditor[T any](c *Client, id ID, write Writer[T]) *Editor[T] {
	if write == nil {
		write = func(ctx context.Context, base *Resource[T], draft *T) (*Resource[T], error) {
			return Put(ctx, c, id, base, draft)
		}
	}
	e := &Editor[T]{client: c, id: id, write: write}
	e.reads.Serve = func(ctx context.Context, _ []struct{}) (*Resource[T], error) { return Find[T](ctx, c, id) }
	e.rounds.Serial, e.rounds.Serve = true, e.serve
	e.rounds.Gather = func(waiting func() []*edit[T]) { e.burst.gather(func() []string { return owners(waiting()) }) }
	return e
}

// Read returns the resource, or nil if it is absent, from a read that began after the call.
func (e *Editor[T]) Read(ctx context.Context) (*Resource[T], error) {
	return e.reads.Ask(ctx, struct{}{})
}

// Edit applies a change to a fresh read, and returns the resource once that holds the change.
// A change that fails, here or in ARM, fails no other. A resource that is Failed is written
// even if nothing changes.
func (e *Editor[T]) Edit(ctx context.Context, owner string, change Change[T]) (*Resource[T], error) {
	mine := &edit[T]{owner: owner, change: change}
	outcomes, err := e.rounds.Ask(ctx, mine)
	mine.mu.Lock()
	mine.change = nil
	mine.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return outcomes[mine].resource, outcomes[mine].err
}

func (e *edit[T]) apply(draft *T) (bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.change == nil {
		return false, nil
	}
	return e.change(draft)
}

func owners[T any](edits []*edit[T]) (names []string) {
	for _, e := range edits {
		names = append(names, e.owner)
	}
	return names
}

func (e *Editor[T]) serve(ctx context.Context, edits []*edit[T]) (map[*edit[T]]outcome[T], error) {
	r := &round[T]{Editor: e, outcomes: map[*edit[T]]outcome[T]{}}
	if r.settle(ctx, edits); r.wrote {
		e.burst.wrote(owners(edits), time.Now())
	}
	return r.outcomes, nil
}

type round[T any] struct {
	*Editor[T]
	outcomes map[*edit[T]]outcome[T]
	wrote    bool
}

// settle halves a batch that ARM does not take, until each change that it objects to is alone.
func (r *round[T]) settle(ctx context.Context, edits []*edit[T]) {
	var changers []*edit[T]
	var result *Resource[T]
	err := Retry(ctx, func() (err error) {
		changers = nil
		base, err := Settled[T](ctx, r.client, r.id)
		if err != nil {
			return err
		}
		var draft *T
		if draft, changers = r.draft(base, edits); len(changers) == 0 && !base.Failed() {
			result = base
			return nil
		}
		r.wrote = true
		if result, err = r.write(ctx, base, draft); FailedLate(err) && len(changers) > 0 {
			if undoErr := r.takeBack(ctx, base, draft); Refused(undoErr) || FailedLate(undoErr) {
				// Not wrapped: with the resource still broken, halving would prove nothing.
				return fmt.Errorf("%s; and in taking that back: %s", err.Error(), undoErr.Error())
			} else if undoErr != nil {
				return fmt.Errorf("%s; and in taking that back: %w", err.Error(), undoErr)
			}
		}
		return err
	})
	if Refused(err) || FailedLate(err) {
		bystanders := slices.DeleteFunc(slices.Clone(edits), func(e *edit[T]) bool {
			return slices.Contains(changers, e) || r.outcomes[e].err != nil
		})
		if len(changers) > 1 || len(changers) == 1 && len(bystanders) > 0 {
			for half := range slices.Chunk(changers, (len(changers)+1)/2) {
				r.settle(ctx, half)
			}
			if len(bystanders) > 0 {
				r.settle(ctx, bystanders)
			}
			return
		}
	}
	for _, e := range edits {
		if r.outcomes[e].err == nil {
			r.outcomes[e] = outcome[T]{result, err}
		}
	}
}

// draft starts again without a change that fails, since that may have done half its work.
func (r *round[T]) draft(base *Resource[T], edits []*edit[T]) (draft *T, changers []*edit[T]) {
	for _, e := range edits {
		delete(r.outcomes, e)
	}
	for again := true; again; {
		draft, changers, again = base.Draft(), nil, false
		for _, e := range edits {
			if r.outcomes[e].err != nil {
				continue
			}
			changed, err := e.apply(draft)
			if again = err != nil; again {
				r.outcomes[e] = outcome[T]{err: err}
				break
			}
			if changed {
				changers = append(changers, e)
			}
		}
	}
	return draft, changers
}

// takeBack follows a late failure. ARM keeps what it was sent, and every later write would
// carry the entry that it failed on.
func (r *round[T]) takeBack(ctx context.Context, base *Resource[T], sent *T) error {
	return Retry(ctx, func() error {
		now, err := Settled[T](ctx, r.client, r.id)
		if err != nil || !now.Failed() {
			return err
		}
		var trees [3]object
		for i, value := range []*T{base.Draft(), sent, now.Draft()} {
			if trees[i], err = treeOf(value); err != nil {
				return err
			}
		}
		if base == nil {
			trees[0] = withoutEntries(trees[1])
		}
		draft := new(T)
		text, err := json.Marshal(undo(trees[0], trees[1], trees[2]))
		if err == nil {
			err = json.Unmarshal(text, draft)
		}
		if err == nil {
			_, err = r.write(ctx, now, draft)
		}
		return err
	})
}
