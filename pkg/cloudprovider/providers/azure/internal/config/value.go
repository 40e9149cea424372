package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// value is what the file, the environment or a default says about one key.
type value struct {
	key key
	// line is zero unless the value is the file's.
	line int
	// text is what the report shows. For a map or a list, it only describes the value.
	text  string
	pairs map[string]string
	// source, if set, names the variable or the other key that the value comes from.
	source string
	// wrong says that the default stands in for a mistake, which has been reported.
	wrong bool
	// private keeps the text out of the report.
	private bool
}

func (v *value) decode(field configfile.Field) error {
	switch v.key.kind {
	case boolean:
		var on bool
		err := field.Decode(&on)
		v.text = strconv.FormatBool(on)
		return err
	case count:
		var number int32
		if field.Decode(&number) != nil || number < 0 {
			return errors.New("expected a whole number from 0 to 2147483647, with no leading zero")
		}
		v.text = strconv.Itoa(int(number))
		return nil
	case pairs:
		err := field.Decode(&v.pairs)
		v.text = entries(len(v.pairs))
		return err
	case list:
		var items []any
		err := field.Decode(&items)
		v.text = entries(len(items))
		return err
	}
	return field.Decode(&v.text)
}

func entries(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("(%d in all)", n)
}

func (v *value) normalize() error {
	if v.key.kind == secret {
		return nil
	}
	v.text = strings.TrimSpace(v.text)
	switch {
	case v.text == "":
	case v.key.oneOf != nil:
		allowed, ok := pick(v.text, v.key.oneOf...)
		if !ok {
			return fmt.Errorf("unknown value; %s", suggest.Hint(v.text, v.key.oneOf))
		}
		v.text = allowed
	case strings.ContainsFunc(v.text, unicode.IsControl):
		return errors.New("must be one line of text; check its quotes and the indentation below it")
	case v.key.kind == name && !isName(v.text):
		return errors.New("must be a name, of letters, digits and _-.(), and not a whole resource id")
	}
	return nil
}

func isName(text string) bool {
	return strings.Trim(text, ".") != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune("_-.()", r)
	})
}

// pick returns the choice that text spells, in any letter case.
func pick(text string, choices ...string) (string, bool) {
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) }); i >= 0 {
		return choices[i], true
	}
	return "", false
}

func (k key) defaultText() string {
	if k.kind == boolean {
		return cmp.Or(k.fallback, "false")
	}
	return k.fallback
}

func (v *value) useDefault() { v.line, v.text = 0, v.key.defaultText() }

func (v *value) isTrue() bool { return v.text == "true" }

func (v *value) count() int32 {
	number, _ := strconv.ParseInt(v.text, 10, 32) // decode wrote it.
	return int32(number)
}

// positive is for a key whose 0 means the default.
func (v *value) positive() int32 {
	if v.count() == 0 {
		v.useDefault()
	}
	return v.count()
}

func (v *value) seconds() time.Duration { return time.Duration(v.count()) * time.Second }

// label names what the user has to change.
func (v *value) label() string { return cmp.Or(v.source, v.key.name) }

func (v *value) setting() cloudprovider.Setting {
	setting := cloudprovider.Setting{Name: v.key.name, Value: v.text, Source: cmp.Or(v.source, "default")}
	if v.text != "" && (v.key.kind == secret || v.private) {
		setting.Value = hidden
	}
	if v.source == "" && v.line > 0 {
		setting.Source = fmt.Sprintf("line %d", v.line)
	}
	return setting
}
