package tokensecret

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// The values of these labels are dates in UTC.
const (
	// LastUsedLabel is set by the API server.
	LastUsedLabel = "kubernetes.io/legacy-token-last-used"
	// InvalidSinceLabel makes the API server refuse the token.
	InvalidSinceLabel = "kubernetes.io/legacy-token-invalid-since"
)

// Step is the next one in the retirement of a token.
type Step int

// A token is first invalidated, which can be undone, and a whole period later deleted.
const (
	Keep Step = iota
	Invalidate
	Delete
)

// Retire judges a token that no pod uses. The cutoff is one clean-up period ago.
func Retire(secret *v1.Secret, account *v1.ServiceAccount, cutoff time.Time) Step {
	// Only the tokens that old versions made by themselves are listed by their accounts.
	if !BelongsTo(secret, account) || !IsListed(account, secret.Name) ||
		secret.DeletionTimestamp != nil || !secret.CreationTimestamp.Time.Before(cutoff) {
		return Keep
	}
	if lastUsed, ever := secret.Labels[LastUsedLabel]; ever && !EndedBy(lastUsed, cutoff) {
		return Keep
	}
	invalidSince := secret.Labels[InvalidSinceLabel]
	if _, err := time.Parse(time.DateOnly, invalidSince); err != nil {
		return Invalidate
	} else if EndedBy(invalidSince, cutoff) {
		return Delete
	}
	return Keep
}

// EndedBy reports whether all of a day in UTC lies before a moment. It is false of text that is no date.
func EndedBy(date string, moment time.Time) bool {
	day, err := time.Parse(time.DateOnly, date)
	return err == nil && !day.AddDate(0, 0, 1).After(moment)
}
