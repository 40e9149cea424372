package storageclass

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// Value says what a parameter takes, and stores it.
type Value struct {
	// Syntax is for the reference.
	Syntax string
	// Set gets the key as written, and text that is trimmed and not empty. Its error is the fix.
	Set func(key, text string) error
}

// Text takes anything.
func Text(to *string) Value { return Matching(to, "text", "", func(string) bool { return true }) }

// Matching takes the text that is valid.
func Matching(to *string, syntax, fix string, valid func(string) bool) Value {
	return Value{syntax, func(_, text string) error {
		if !valid(text) {
			return errors.New(fix)
		}
		*to = text
		return nil
	}}
}

// Choice takes one in any letter case, and stores it as it is spelt here.
func Choice[T ~string](to *T, choices ...string) Value {
	return Value{"`" + strings.Join(choices, "`, `") + "`", func(_, text string) error {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return errors.New("use " + strings.Join(choices, " or "))
		}
		*to = T(choices[i])
		return nil
	}}
}

// Number takes a whole number above 0 that fits in 32 bits.
func Number[T int32 | int64](to *T) Value {
	return Value{"a number", func(_, text string) error {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n <= 0 {
			return errors.New("use a whole number above 0, with no unit")
		}
		*to = T(n)
		return nil
	}}
}

// Toggle takes true and false, in any letter case.
func Toggle(to *bool) Value {
	return Value{"`true`, `false`", func(_, text string) (err error) {
		if *to, err = strconv.ParseBool(strings.ToLower(text)); err != nil {
			return errors.New("use true or false")
		}
		return nil
	}}
}

// InGiB rounds a claim's size up to whole GiB, and to at least 1.
func InGiB(bytes int64) int64 {
	const gib = 1 << 30
	return max(bytes/gib+min(bytes%gib, 1), 1)
}
