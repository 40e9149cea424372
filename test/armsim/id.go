package armsim

import (
	"crypto/rand"
	"fmt"
	"strings"
)

func keyOf(id string) string { return strings.ToLower(id) }

func nameOf(id string) string { return id[strings.LastIndexByte(id, '/')+1:] }

// above drops the last segment.
func above(id string) string { return id[:max(strings.LastIndexByte(id, '/'), 0)] }

func parentOf(id string) string { return above(above(id)) }

// firstSegments returns the id up to its nth segment, or all of it.
func firstSegments(id string, n int) string {
	segments := strings.Split(id, "/")
	return strings.Join(segments[:min(n+1, len(segments))], "/")
}

func subscriptionOf(id string) string { return firstSegments(id, 2) }

// groupOf is empty for an id that lies in no resource group.
func groupOf(id string) string {
	if group := firstSegments(id, 4); strings.EqualFold(nameOf(above(group)), "resourceGroups") {
		return group
	}
	return ""
}

// topOf is the resource directly in a group that the id lies in.
func topOf(id string) string { return firstSegments(id, 8) }

func isCollection(id string) bool { return strings.Count(id, "/")%2 == 1 }

func within(key, parentKey string) bool {
	return strings.HasPrefix(key, parentKey) && (len(key) == len(parentKey) || key[len(parentKey)] == '/')
}

// typeOf is the same for a resource and its collection, and is spelt as in the id.
func typeOf(id string) string {
	segments, kind := strings.Split(id, "/"), "Microsoft.Resources"
	for i := 1; i < len(segments); i += 2 {
		if strings.EqualFold(segments[i], "providers") && i+1 < len(segments) {
			kind = segments[i+1]
		} else {
			kind += "/" + segments[i]
		}
	}
	return kind
}

func kindOf(id string) string { return keyOf(typeOf(id)) }

func wellFormed(id string) bool {
	key := keyOf(id)
	return strings.HasPrefix(key, "/subscriptions/") && !strings.Contains(key+"/", "//")
}

func newGUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// regionKey makes "East US 2" into "eastus2".
func regionKey(name string) string { return keyOf(strings.ReplaceAll(name, " ", "")) }

// varyCase respells the resource group in each id of a reply.
func (s *Server) varyCase(reply Object) {
	if s.behaviour.ExactCase {
		return
	}
	visit("", reply, func(_ string, o Object) {
		for _, field := range [...]string{"id", "managedBy"} {
			id, _ := o[field].(string)
			if group := groupOf(id); group != "" {
				s.spellings++
				name := nameOf(group)
				o[field] = above(group) + "/" + [...]string{strings.ToUpper(name), name, keyOf(name)}[s.spellings%3] + id[len(group):]
			}
		}
	})
}
