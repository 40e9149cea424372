package arm

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// table stands for a model that knows only some of a resource's fields.
type table struct {
	ID         string `json:"id,omitempty"`
	Location   string `json:"location,omitempty"`
	Properties struct {
		Note    string  `json:"note,omitempty"`
		Entries []entry `json:"entries,omitempty"`
	} `json:"properties"`
}

type entry struct {
	Name string `json:"name"`
	Port int    `json:"port,omitempty"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func set(draft *table, name string, port int) (changed bool) {
	entries := &draft.Properties.Entries
	switch i := slices.IndexFunc(*entries, func(e entry) bool { return e.Name == name }); {
	case i < 0 && port == 0, i >= 0 && (*entries)[i].Port == port:
		return false
	case i < 0:
		*entries = append(*entries, entry{name, port})
	case port == 0:
		*entries = slices.Delete(*entries, i, i+1)
	default:
		(*entries)[i].Port = port
	}
	return true
}

func edits(t *rapid.T, draft *table, names ...string) {
	for range rapid.IntRange(0, 6).Draw(t, "edits") {
		set(draft, rapid.SampledFrom(names).Draw(t, "name"), rapid.IntRange(0, 3).Draw(t, "port"))
	}
}

func TestAWriteKeepsWhatTheModelDoesNotKnowWithItsEntry(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		names, big := []string{"a", "b", "c", "d", "e"}, json.Number("9007199254740993")
		stored := rapid.SliceOfDistinct(rapid.SampledFrom(names), rapid.ID).Draw(t, "stored")
		var entries []any
		for _, name := range stored {
			entries = append(entries, object{"name": name, "port": 1, "novel": "of " + name})
		}
		raw := must(json.Marshal(object{"id": "/t/t", "novel": big, "properties": object{"note": "n", "novel": object{"deep": true}, "entries": entries}}))
		base := must(decode[table]("", raw, ""))
		draft := base.Draft()
		edits(t, draft, names...)
		draft.Properties.Note = ""
		slices.Reverse(draft.Properties.Entries)

		properties := object{"novel": object{"deep": true}}
		for _, e := range draft.Properties.Entries {
			want := object{"name": e.Name, "port": json.Number(fmt.Sprint(e.Port))}
			if slices.Contains(stored, e.Name) {
				want["novel"] = "of " + e.Name
			}
			list, _ := properties["entries"].([]any)
			properties["entries"] = append(list, want)
		}
		if diff := cmp.Diff(object{"id": "/t/t", "novel": big, "properties": properties}, must(bodyOf(base, draft))); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestUndoingAWriteKeepsWhatOthersDidSince(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		clone := func(value any) *table {
			copied := new(table)
			if err := json.Unmarshal(must(json.Marshal(value)), copied); err != nil {
				t.Fatal(err)
			}
			return copied
		}
		before := new(table)
		edits(t, before, "ours", "mine", "theirs")
		sent := clone(before)
		edits(t, sent, "ours", "mine")
		now, want := clone(sent), clone(before)
		for _, name := range []string{"theirs", "new"} {
			port := rapid.IntRange(0, 3).Draw(t, name)
			set(now, name, port)
			set(want, name, port)
		}
		got := clone(undo(must(treeOf(before)), must(treeOf(sent)), must(treeOf(now))))
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(func(a, b entry) bool { return a.Name < b.Name })); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAPartialBodyHasOnlyItsParts(t *testing.T) {
	body := object{"location": "l", "tags": object{}, "properties": object{"a": object{"x": 1, "y": 2}, "b": 3, "c": 4}}
	want := object{"location": "l", "properties": object{"a": object{"x": 1}, "b": 3}}
	if diff := cmp.Diff(want, only(body, []string{"location", "properties.a.x", "properties.b", "absent.too"})); diff != "" {
		t.Error(diff)
	}
}
