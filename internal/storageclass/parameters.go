// Package storageclass reads a StorageClass's parameters by a provider's declarations, and
// words what is wrong with them in one way for all clouds.
package storageclass

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

// longestValue has room for all the tags that a class may have.
const longestValue = 32 << 10

// Parameter declares one. A Name that ends in a star stands for all that begin so.
type Parameter struct {
	Name  string
	Value Value
	// Default and Meaning are for the reference.
	Default, Meaning string
}

// Unsupported is a parameter that only other drivers take, and the way forward.
type Unsupported struct{ Name, Fix string }

// Read stores what it can of the given parameters, and returns every mistake. Keys ignore
// letter case. An empty value counts as not given, since charts write unset ones so.
func Read(given map[string]string, declared []Parameter, unsupported []Unsupported) (problems []error) {
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		var err error
		if earlier, repeated := seen[fold(key)]; repeated {
			err = fmt.Errorf("repeats %.80q: remove one", earlier)
		} else if i := slices.IndexFunc(declared, func(p Parameter) bool { return p.matches(key) }); i >= 0 {
			err = declared[i].set(key, strings.TrimSpace(given[key]))
		} else {
			err = undeclared(key, declared, unsupported)
		}
		if seen[fold(key)] = key; err != nil {
			problems = append(problems, fmt.Errorf("parameter %.80q %w", key, err))
		}
	}
	return problems
}

func fold(key string) string { return strings.ToLower(strings.TrimSpace(key)) }

func (p Parameter) matches(key string) bool {
	stem, open := strings.CutSuffix(fold(p.Name), "*")
	return fold(key) == stem || open && strings.HasPrefix(fold(key), stem)
}

func (p Parameter) set(key, text string) error {
	switch {
	case len(text) > longestValue:
		return fmt.Errorf("is over %d bytes long: shorten it", longestValue)
	case text == "":
		return nil
	}
	if err := p.Value.Set(key, text); err != nil {
		return fmt.Errorf("is %.200q: %w", text, err)
	}
	return nil
}

func undeclared(key string, declared []Parameter, unsupported []Unsupported) error {
	for _, u := range unsupported {
		if fold(u.Name) == fold(key) {
			return errors.New("is not supported: " + u.Fix)
		}
	}
	var names []string
	for _, p := range declared {
		names = append(names, strings.TrimSuffix(p.Name, "*"))
	}
	return errors.New("is unknown: " + suggest.Hint(fold(key), names))
}

// Join puts problems on one line, for an event. It passes over nil ones, and is nil if all are.
func Join(problems ...error) error {
	if err := errors.Join(problems...); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}
