package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// defaultBatch is how many members are written at once, unless putVMSSVMBatchSize is set.
const defaultBatch = 10

// plan is the outcome of deciding.
type plan struct {
	// conversions empty a pool that is of the other type.
	conversions []func(context.Context) error
	// writes are by the key of what they write, so that each is written once for all pools.
	writes map[string]*write
	// changes and troubles map a phrase to the names that it is about.
	changes, troubles map[v1.IPFamily]map[string][]string
}

// write is one to a holder, or, with do, to a pool.
type write struct {
	id    arm.ID
	links []link
	do    func(context.Context) error
}

func newPlan() *plan {
	return &plan{writes: map[string]*write{}, changes: map[v1.IPFamily]map[string][]string{}, troubles: map[v1.IPFamily]map[string][]string{}}
}

func note(notes map[v1.IPFamily]map[string][]string, family v1.IPFamily, phrase, name string) {
	if notes[family] == nil {
		notes[family] = map[string][]string{}
	}
	notes[family][phrase] = append(notes[family][phrase], name)
}

func (p *plan) change(family v1.IPFamily, phrase, name string) { note(p.changes, family, phrase, name) }

func (p *plan) trouble(family v1.IPFamily, phrase, name string) {
	note(p.troubles, family, phrase, name)
}

func (p *plan) link(holder arm.ID, l link) {
	if p.writes[holder.Key()] == nil {
		p.writes[holder.Key()] = &write{id: holder}
	}
	p.writes[holder.Key()].links = append(p.writes[holder.Key()].links, l)
}

func (p *plan) outcome() Outcome { return Outcome{word(p.changes), word(p.troubles)} }

// word puts a few names after each phrase.
func word(notes map[v1.IPFamily]map[string][]string) map[v1.IPFamily][]string {
	const most = 3
	worded := map[v1.IPFamily][]string{}
	for family, phrases := range notes {
		for _, phrase := range slices.Sorted(maps.Keys(phrases)) {
			names := slices.Sorted(slices.Values(phrases[phrase]))
			if listed := strings.Join(names[:min(most, len(names))], ", "); len(names) > most {
				phrase += fmt.Sprintf(" (%s and %d more)", listed, len(names)-most)
			} else if listed != "" {
				phrase += " (" + listed + ")"
			}
			worded[family] = append(worded[family], phrase)
		}
	}
	return worded
}

// apply turns ARM's objection to one holder into a trouble, so that it holds up no Service.
func (m *Members) apply(ctx context.Context, p *plan) error {
	for _, convert := range p.conversions {
		if err := convert(ctx); err != nil {
			return err
		}
	}
	failures, err := m.writeAll(ctx, p.writes)
	for _, key := range slices.Sorted(maps.Keys(failures)) {
		w, failure := p.writes[key], failures[key]
		if w.do != nil || !arm.Refused(failure) && !arm.FailedLate(failure) && !errors.Is(failure, errBusy) {
			err = cmp.Or(err, failure)
			continue
		}
		m.setbacks.note(w.id, failure)
		for _, l := range w.links {
			p.objection(l.family, failure)
		}
	}
	for key, w := range p.writes {
		if err == nil && failures[key] == nil {
			m.setbacks.note(w.id, nil)
		}
	}
	return err
}

// objection lets a few causes stand for all, since each names its resource.
func (p *plan) objection(family v1.IPFamily, cause error) {
	if len(p.troubles[family]) < 5 {
		p.trouble(family, "a backend could not be changed: "+cause.Error(), "")
	}
}

// writeAll writes the sets first, since new instances copy them. It stops only for a throttle.
func (m *Members) writeAll(ctx context.Context, writes map[string]*write) (failures map[string]error, err error) {
	var mu sync.Mutex
	failures = map[string]error{}
	for _, sets := range []bool{true, false} {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(cmp.Or(max(m.settings.Nodes.WriteBatch, 0), defaultBatch))
		for _, key := range slices.Sorted(maps.Keys(writes)) {
			if w := writes[key]; isSet(w.id) == sets {
				group.Go(func() error {
					err := m.write(ctx, w)
					if _, throttled := errors.AsType[*cloudprovider.ThrottledError](err); err == nil || throttled || ctx.Err() != nil {
						return err
					}
					mu.Lock()
					defer mu.Unlock()
					failures[key] = err
					return nil
				})
			}
		}
		if err := group.Wait(); err != nil {
			return failures, err
		}
	}
	return failures, nil
}

func (m *Members) write(ctx context.Context, w *write) error {
	switch {
	case w.do != nil:
		return w.do(ctx)
	case isSet(w.id):
		return setKind.relink(ctx, m.client, w.id, w.links)
	case isInstance(w.id):
		return instanceKind.relink(ctx, m.client, w.id, w.links)
	}
	return nicKind.relink(ctx, m.client, w.id, w.links)
}
