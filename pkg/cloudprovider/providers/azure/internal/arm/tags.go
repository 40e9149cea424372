package arm

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tropopause/tropopause/internal/phrase"
)

// Tags are a model's. ARM does not mind the letter case of their keys.
type Tags = map[string]*string

// LongestTagValue is in characters.
const LongestTagValue = 256

// CheckTag refuses a tag for which ARM would refuse the whole write. Its error continues a
// sentence about the tag, and repeats nothing of it.
func CheckTag(key, value string) error {
	const longestKey, forbidden = 512, `<>%&\?/`
	switch {
	case key == "":
		return errors.New("has no key: give it one")
	case strings.ContainsAny(key, forbidden) || strings.ContainsFunc(key, unicode.IsControl):
		return errors.New("has a key that Azure forbids: leave out line breaks and " + forbidden)
	case utf8.RuneCountInString(key) > longestKey:
		return fmt.Errorf("has a key of over %d characters: shorten it", longestKey)
	case utf8.RuneCountInString(value) > LongestTagValue:
		return fmt.Errorf("has a value of over %d characters: shorten it", LongestTagValue)
	}
	return nil
}

// Tag returns the value of the first of the keys that has one.
func Tag(tags Tags, keys ...string) string {
	for _, key := range keys {
		for have, value := range tags {
			if strings.EqualFold(have, key) && Value(value) != "" {
				return *value
			}
		}
	}
	return ""
}

// SetTag keeps the spelling of a key that is there, and reports whether anything changed.
func SetTag(tags *Tags, key, value string) bool {
	for have, old := range *tags {
		if strings.EqualFold(have, key) {
			(*tags)[have] = &value
			return Value(old) != value
		}
	}
	if *tags == nil {
		*tags = Tags{}
	}
	(*tags)[key] = &value
	return true
}

// DeleteTag reports whether the tag was there.
func DeleteTag(tags Tags, key string) (deleted bool) {
	for have := range tags {
		if strings.EqualFold(have, key) {
			delete(tags, have)
			deleted = true
		}
	}
	return deleted
}

// ApplyTags sets the configured tags, comparing values in any letter case as the official
// manager does. Given system prefixes, it removes every other tag that has none of them,
// but never the marks of either manager. It reports whether anything changed.
func ApplyTags(tags *Tags, wanted map[string]string, system []string) (changed bool) {
	kept := map[string]bool{}
	for key, value := range wanted {
		kept[strings.ToLower(key)] = true
		if value == "" || !strings.EqualFold(Tag(*tags, key), value) {
			changed = SetTag(tags, key, value) || changed
		}
	}
	if len(system) == 0 {
		return changed
	}
	for key := range *tags {
		stays := kept[strings.ToLower(key)] || IsMark(key)
		for _, prefix := range system {
			stays = stays || strings.HasPrefix(strings.ToLower(key), strings.ToLower(prefix))
		}
		if !stays {
			delete(*tags, key)
			changed = true
		}
	}
	return changed
}

// ContrastTags shows, for a plan, the tags that differ as they are on each side.
func ContrastTags(before, after Tags) (string, string) {
	only := func(tags, other Tags) string {
		var pairs []string
		for key, value := range tags {
			if same, ok := other[key]; !ok || Value(same) != Value(value) {
				pairs = append(pairs, key+"="+Value(value))
			}
		}
		return phrase.List(pairs)
	}
	return only(before, after), only(after, before)
}

// TagPrefix begins our own tags. A key may hold no slash.
const TagPrefix = "tropopause.dev-"

// IsMark reports whether a key is one by which either manager records whose a resource is.
func IsMark(key string) bool {
	switch key = strings.ToLower(key); key {
	case "service", "kubernetes-cluster-name", "kubernetes-dns-label-service":
		return true
	}
	return strings.HasPrefix(key, "k8s-azure-") || strings.HasPrefix(key, TagPrefix)
}
