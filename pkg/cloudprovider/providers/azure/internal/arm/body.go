package arm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

type object = map[string]any

// treeOf is a value as JSON has it. Numbers keep their digits.
func treeOf(value any) (tree object, err error) {
	text, err := json.Marshal(value)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&tree)
	}
	return tree, err
}

// bodyOf is the draft, and all of the base that the models dropped.
func bodyOf[T any](base *Resource[T], draft *T) (object, error) {
	after, err := treeOf(draft)
	if err != nil || base == nil {
		return after, err
	}
	stored, err := treeOf(base.raw)
	if err != nil {
		return nil, err
	}
	before, err := treeOf(base.Draft())
	body, _ := keepUnknown(stored, before, after).(object)
	return body, err
}

// keepUnknown makes the change from before to after in stored, of which before is the part
// that the models know.
func keepUnknown(stored, before, after any) any {
	if reflect.DeepEqual(before, after) {
		return stored
	}
	switch after := after.(type) {
	case object:
		stored, _ := stored.(object)
		before, _ := before.(object)
		for key, value := range stored {
			known, isKnown := before[key]
			changed, isKept := after[key]
			if isKnown && isKept {
				after[key] = keepUnknown(value, known, changed)
			} else if !isKnown && value != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(after)), func(k string) bool { return strings.EqualFold(k, key) }) {
				after[key] = value
			}
		}
	case []any:
		stored, _ := stored.([]any)
		before, _ := before.([]any)
		if len(stored) == len(before) {
			places := placesOf(before)
			for i, element := range after {
				if place, ok := places[identity(element)]; ok {
					after[i] = keepUnknown(stored[place], before[place], element)
				}
			}
		}
	}
	return after
}

// identity tells the elements of an array apart, across a change.
func identity(element any) string {
	if fields, ok := element.(object); ok {
		for _, key := range []string{"name", "id", "lun"} {
			if value := fields[key]; value != nil && value != "" {
				return strings.ToLower(fmt.Sprint(key, "=", value))
			}
		}
	}
	return fmt.Sprint(element)
}

func placesOf(elements []any) map[string]int {
	places := make(map[string]int, len(elements))
	for i, element := range elements {
		places[identity(element)] = i
	}
	return places
}

// only returns what lies at the dotted paths.
func only(body object, paths []string) object {
	kept := object{}
	for _, path := range paths {
		key, _, deeper := strings.Cut(path, ".")
		value, present := body[key]
		if inner, _ := value.(object); deeper && present {
			var below []string
			for _, other := range paths {
				if rest, under := strings.CutPrefix(other, key+"."); under {
					below = append(below, rest)
				}
			}
			value = only(inner, below)
		}
		if present {
			kept[key] = value
		}
	}
	return kept
}

// withoutEntries is a resource as it would be with all its lists empty.
func withoutEntries(resource object) object {
	properties, _ := resource["properties"].(object)
	resource, properties = maps.Clone(resource), maps.Clone(properties)
	for key, value := range properties {
		if _, isList := value.([]any); isList {
			properties[key] = []any{}
		}
	}
	resource["properties"] = properties
	return resource
}

// undo takes the change from before to sent out of now, entry by entry, so that what others
// have changed meanwhile stays.
func undo(before, sent, now any) any {
	if reflect.DeepEqual(before, sent) {
		return now
	}
	switch now := now.(type) {
	case object:
		before, _ := before.(object)
		sent, _ := sent.(object)
		for key := range sent {
			if _, was := before[key]; !was {
				if _, isList := sent[key].([]any); isList {
					now[key] = undo(nil, sent[key], now[key])
				} else {
					delete(now, key)
				}
			}
		}
		for key, value := range before {
			if undone := undo(value, sent[key], now[key]); undone != nil {
				now[key] = undone
			}
		}
		return now
	case []any:
		before, _ := before.([]any)
		sent, _ := sent.([]any)
		inBefore, inSent, inNow := placesOf(before), placesOf(sent), placesOf(now)
		kept := []any{}
		for _, element := range now {
			b, was := inBefore[identity(element)]
			s, wasSent := inSent[identity(element)]
			if was && wasSent {
				kept = append(kept, undo(before[b], sent[s], element))
			} else if !wasSent {
				kept = append(kept, element)
			}
		}
		for _, element := range before {
			_, wasSent := inSent[identity(element)]
			if _, is := inNow[identity(element)]; !wasSent && !is {
				kept = append(kept, element)
			}
		}
		return kept
	}
	return before
}
