package disks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// editorLife is how long an unused editor is kept for what it has learnt.
const editorLife = 10 * time.Minute

// editor merges the attaches and detaches of one machine.
type editor struct {
	*arm.Editor[machine]
	client *arm.Client
	id     arm.ID
	// caps has what ARM has said that each size takes. Only changes and writes use it, and they never overlap.
	caps map[string]int

	users    int
	lastUsed time.Time
}

// editors has those of the machines that were changed lately.
type editors struct {
	mu        sync.Mutex
	byMachine map[string]*editor
}

// borrow returns a machine's editor, and the function that gives it back.
func (all *editors) borrow(client *arm.Client, id arm.ID) (*editor, func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byMachine == nil {
		all.byMachine = map[string]*editor{}
	}
	maps.DeleteFunc(all.byMachine, func(_ string, e *editor) bool { return e.users == 0 && time.Since(e.lastUsed) > editorLife })
	e := all.byMachine[id.Key()]
	if e == nil {
		e = &editor{client: client, id: id, caps: map[string]int{}}
		e.Editor = arm.NewEditor(client, id, e.write)
		all.byMachine[id.Key()] = e
	}
	e.users++
	return e, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		e.users, e.lastUsed = e.users-1, time.Now()
	}
}

// edit is Edit, with errNoMachine for each way in which ARM says so.
func (e *editor) edit(ctx context.Context, disk arm.ID, change arm.Change[machine]) (*arm.Resource[machine], error) {
	r, err := e.Edit(ctx, disk.Key(), change)
	if arm.GroupNotFound(err) || arm.NoInstance(err) {
		return nil, errNoMachine
	}
	return r, err
}

var capInMessage = regexp.MustCompile(`(?i)attached to a VM of this size is (\d{1,2})\b`)

// most is how many data disks a machine takes, as far as is known.
func (e *editor) most(m *machine) int {
	if n, known := e.caps[m.size()]; known {
		return n
	}
	return luns
}

// write sends the data disks alone.
func (e *editor) write(ctx context.Context, base *arm.Resource[machine], draft *machine) (*arm.Resource[machine], error) {
	if err := draft.checkWhole(); err != nil {
		return nil, err
	}
	draft.keepDetaching(base.Value)
	r, err := arm.Put(ctx, e.client, e.id, base, draft, "properties.storageProfile.dataDisks")
	refusal, ok := errors.AsType[*arm.Error](err)
	switch {
	case !ok:
	case e.learnCap(draft, refusal.Message) && !refusal.Late:
		// Drafting again within the cap costs one write, where halving the round would cost many.
		return nil, fmt.Errorf("%w: %s", arm.ErrOvertaken, err.Error())
	case refusal.Status == http.StatusNotFound:
		// One disk may be what is missing. As a refusal, that fails no other.
		refusal.Status = http.StatusConflict
	}
	return r, err
}

// learnCap reports whether a message names a lower cap than was known.
func (e *editor) learnCap(m *machine, message string) bool {
	match := capInMessage.FindStringSubmatch(message)
	if match == nil {
		return false
	}
	before := e.most(m)
	named, _ := strconv.Atoi(match[1]) // It is two digits.
	e.caps[m.size()] = min(named, before)
	return named < before
}
