package armsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// Snapshot maps the id of every resource, in lower case, to its body.
type Snapshot map[string]Object

// Snapshot settles the operations that are not held, and copies every resource.
func (s *Server) Snapshot() Snapshot {
	s.Settle()
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := make(Snapshot, len(s.resources))
	for key, r := range s.resources {
		snapshot[key] = s.view(r)
	}
	return snapshot
}

// Diff returns a sorted line for each resource, or field of one, that a later Snapshot has
// added, removed or changed. It ignores ETags and the order of named entries, and takes an
// empty array or object as absent.
func (before Snapshot) Diff(after Snapshot) (lines []string) {
	for key := range after {
		if before[key] == nil {
			lines = append(lines, key+": added")
		}
	}
	for key, body := range before {
		if after[key] == nil {
			lines = append(lines, key+": removed")
			continue
		}
		if reflect.DeepEqual(body, after[key]) {
			continue
		}
		was, is := map[string]string{}, map[string]string{}
		flatten("", body, was)
		flatten("", after[key], is)
		paths := maps.Clone(was)
		maps.Copy(paths, is)
		for path := range paths {
			if was[path] != is[path] {
				lines = append(lines, fmt.Sprintf("%s: %s was %s, is %s", key, path[1:], cmp.Or(was[path], "absent"), cmp.Or(is[path], "absent")))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// Lines returns a sorted line for each field of each resource. It ignores what Diff does.
func (before Snapshot) Lines() (lines []string) {
	for key, body := range before {
		leaves := map[string]string{}
		flatten("", body, leaves)
		for path, value := range leaves {
			lines = append(lines, key+": "+path[1:]+" is "+value)
		}
	}
	slices.Sort(lines)
	return lines
}

func flatten(path string, value any, leaves map[string]string) {
	switch value := value.(type) {
	case Object:
		for key, inner := range value {
			if key != "etag" {
				flatten(path+"."+key, inner, leaves)
			}
		}
	case []any:
		for i, element := range value {
			entry, _ := element.(Object)
			flatten(path+"["+cmp.Or(Text(entry, "name"), Text(entry, "id"), strconv.Itoa(i))+"]", element, leaves)
		}
	default:
		text, _ := json.Marshal(value)
		leaves[path] = string(text)
	}
}
