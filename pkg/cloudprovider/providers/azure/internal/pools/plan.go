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

	"github.com/tropopause/tropopause/internal/phrase"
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
	changes  notes[cloudprovider.Change]
	troubles notes[string]
}

type notes[Phrase comparable] map[v1.IPFamily]map[Phrase][]string

// write is one to a holder, or, with do, to a pool.
type write struct {
	id    arm.ID
	links []link
	do    func(context.Context) error
}

func newPlan() *plan {
	return &plan{writes: map[string]*write{}, changes: notes[cloudprovider.Change]{}, troubles: notes[string]{}}
}

func (n notes[Phrase]) add(family v1.IPFamily, text Phrase, name string) {
	if n[family] == nil {
		n[family] = map[Phrase][]string{}
	}
	n[family][text] = append(n[family][text], name)
}

func (p *plan) adds(family v1.IPFamily, text, name string) {
	p.changes.add(family, cloudprovider.Change{Summary: text}, name)
}

func (p *plan) removes(family v1.IPFamily, text, name string) {
	p.changes.add(family, cloudprovider.Change{Summary: text, Destructive: true}, name)
}

func (p *plan) trouble(family v1.IPFamily, text, name string) { p.troubles.add(family, text, name) }

func (p *plan) link(holder arm.ID, l link) {
	if p.writes[holder.Key()] == nil {
		p.writes[holder.Key()] = &write{id: holder}
	}
	p.writes[holder.Key()].links = append(p.writes[holder.Key()].links, l)
}

// mostNames is how many follow a phrase.
const mostNames = 3

func (p *plan) outcome() Outcome {
	o := Outcome{map[v1.IPFamily][]cloudprovider.Change{}, map[v1.IPFamily][]string{}}
	for family, changes := range p.changes {
		for change, names := range changes {
			if change.Summary = withNames(change.Summary, names); len(names) > mostNames && change.Destructive {
				change.Old = phrase.List(names)
			} else if len(names) > mostNames {
				change.New = phrase.List(names)
			}
			o.Changes[family] = append(o.Changes[family], change)
		}
		slices.SortFunc(o.Changes[family], func(a, b cloudprovider.Change) int { return cmp.Compare(a.Summary, b.Summary) })
	}
	for family, troubles := range p.troubles {
		for _, trouble := range slices.Sorted(maps.Keys(troubles)) {
			o.Troubles[family] = append(o.Troubles[family], withNames(trouble, troubles[trouble]))
		}
	}
	return o
}

func withNames(text string, names []string) string {
	names = slices.Sorted(slices.Values(names))
	if listed := strings.Join(names[:min(mostNames, len(names))], ", "); len(names) > mostNames {
		return fmt.Sprintf("%s (%s and %d more)", text, listed, len(names)-mostNames)
	} else if listed != "" {
		return text + " (" + listed + ")"
	}
	return text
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
