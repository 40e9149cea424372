package config

import (
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

// The warnings here are Stringers, so that no search is made for one past configfile.MaxFindings.

// maxEcho is the length of the longest unknown name that a warning repeats.
const maxEcho = 64

type unknownSection string

func (name unknownSection) String() string {
	var known []string
	for _, s := range sections {
		known = append(known, s.Name)
	}
	return fmt.Sprintf("unknown section [%.*s] is ignored; %s", maxEcho, string(name), suggest.Hint(string(name), known))
}

type unknownKey struct {
	in Section
	entry
}

func (u unknownKey) String() string {
	if nearest, ok := suggest.Nearest(u.key, u.in.keyNames()); ok {
		return fmt.Sprintf("unknown key %s is ignored; did you mean %q?", u.key, nearest)
	}
	for _, other := range sections {
		if nearest, ok := suggest.Nearest(u.key, other.keyNames()); ok {
			return fmt.Sprintf("unknown key %s is ignored in [%s]; did you mean %q in [%s]?", u.key, u.in.Name, nearest, other.Name)
		}
	}
	// A secret that was pasted on a line of its own reads as a key without a value.
	if strings.Trim(u.text, "=") == "" || len(u.key) > maxEcho {
		return "an unknown key is ignored; remove the line"
	}
	return fmt.Sprintf("unknown key %s is ignored; remove the line", u.key)
}

func (s Section) keyNames() []string {
	var names []string
	for _, k := range s.Keys {
		names = append(names, k.Name)
	}
	return names
}
