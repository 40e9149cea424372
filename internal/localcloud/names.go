package localcloud

import (
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// maxName leaves room for a suffix in a file's name.
	maxName  = 250
	maxLabel = 63
)

// namePattern keeps names safe in paths, URLs and tables.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$`)

func checkName(what, name string) error { return checkWord(what, name, maxName) }

func checkLabel(what, label string) error { return checkWord(what, label, maxLabel) }

func checkWord(what, word string, limit int) error {
	if len(word) > limit || !namePattern.MatchString(word) {
		return cloudapi.Errorf(cloudapi.Invalid, "%s %.80q is not valid: use 1 to %d letters, digits, '-', '.' or '_', with a letter or digit at each end", what, word, limit)
	}
	return nil
}

func newID(prefix string) string {
	return prefix + "-" + strings.ToLower(rand.Text()[:12])
}

func checkOwner(kind, name string, has, required cloudapi.Tags) error {
	if !has.Contain(required) {
		return cloudapi.Errorf(cloudapi.NotOwned, "%s %s lacks the tags that mark it as the caller's", kind, name)
	}
	return nil
}
