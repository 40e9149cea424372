package setting

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

// Fault is what is wrong with a value, and the fix.
type Fault struct {
	Severity Severity
	Text     string
}

// Faultf returns a fault of this severity.
func (s Severity) Faultf(format string, args ...any) *Fault {
	return &Fault{s, fmt.Sprintf(format, args...)}
}

// Fail returns a Failure.
func Fail(format string, args ...any) *Fault { return Failure.Faultf(format, args...) }

// Type is a type of annotation, bound to a field.
type Type struct {
	// Syntax is for the reference.
	Syntax string
	// Read gets the text as written. It leaves the field alone if it reports a Failure.
	Read func(text string) *Fault
}

// Exact is for the types that see the text as written.
func Exact(syntax string, read func(string) *Fault) Type { return Type{syntax, read} }

// Trimmed is for the types in which spaces mean nothing, and no text means the default.
func Trimmed(syntax string, read func(string) *Fault) Type {
	return Exact(syntax, func(text string) *Fault {
		if text = strings.TrimSpace(text); text == "" {
			return nil
		}
		return read(text)
	})
}

// OutOfRangeIs lowers the severity of a type's faults, for a value that the official
// provider does not check.
func OutOfRangeIs(s Severity, t Type) Type {
	return Exact(t.Syntax, func(text string) *Fault {
		if f := t.Read(text); f != nil {
			return &Fault{s, f.Text}
		}
		return nil
	})
}

// Text takes anything.
func Text(field *string) Type {
	return Trimmed("text", func(text string) *Fault {
		*field = text
		return nil
	})
}

// Boolean takes true and false, in any letter case.
func Boolean(field *bool) Type {
	return Trimmed("`true` or `false`", func(text string) *Fault {
		parsed, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return Fail("give true or false")
		}
		*field = parsed
		return nil
	})
}

// Number takes a whole number within bounds.
func Number(field *int32, least, most int32) Type {
	return Trimmed(fmt.Sprintf("%d to %d", least, most), func(text string) *Fault {
		parsed, err := strconv.ParseInt(text, 10, 32)
		if err != nil || int32(parsed) < least || int32(parsed) > most {
			return Fail("give a whole number from %d to %d", least, most)
		}
		*field = int32(parsed)
		return nil
	})
}

// OneOf takes a choice in any letter case, and stores it as it is spelt here.
func OneOf(field *string, choices ...string) Type {
	return Trimmed("`"+strings.Join(choices, "`, `")+"`", func(text string) *Fault {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return Fail("use one of: %s", strings.Join(choices, ", "))
		}
		*field = choices[i]
		return nil
	})
}

// Items splits at commas, and drops what is blank.
func Items(text string) (found []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			found = append(found, item)
		}
	}
	return found
}

// List takes a check of each item, which may be nil, and drops repeats.
func List(field *[]string, what string, valid func(string) bool) Type {
	return Trimmed(what+", with commas", func(text string) *Fault {
		var unique []string
		for _, item := range Items(text) {
			if valid != nil && !valid(item) {
				return Fail("give %s, with commas between them", what)
			} else if !slices.Contains(unique, item) {
				unique = append(unique, item)
			}
		}
		*field = unique
		return nil
	})
}

// PairSyntax is that of Pairs.
const PairSyntax = "`key=value`, with commas"

// SplitPairs takes an item with no "=" as a key with an empty value.
func SplitPairs(text string) map[string]string {
	found := map[string]string{}
	for _, item := range Items(text) {
		key, value, _ := strings.Cut(item, "=")
		if key = strings.TrimSpace(key); key != "" {
			found[key] = strings.TrimSpace(value)
		}
	}
	return found
}

// Pairs takes keys with values.
func Pairs(field *map[string]string) Type {
	return Trimmed(PairSyntax, func(text string) *Fault {
		*field = SplitPairs(text)
		return nil
	})
}

// Near reports whether what was typed is the name, give or take a slip.
func Near(typed, name string) bool {
	_, ok := suggest.Nearest(strings.TrimSpace(typed), []string{name})
	return ok
}

// Negative reports whether people would read the text as "no".
func Negative(text string) bool {
	return slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(strings.TrimSpace(text)))
}
