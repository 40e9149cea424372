package bootstraptoken

import (
	"testing"

	"k8s.io/cluster-bootstrap/util/secrets"
)

// A token counts as over exactly when the API server's library says so, and no error repeats the Secret.
func FuzzExpiry(f *testing.F) {
	for _, text := range []string{
		"", "2030-01-02T03:04:05Z", "2030-01-02T03:04:05.1Z", "2030-01-02T00:00:00-05:00", "9999-12-31T23:59:59Z", "0000-01-01T00:00:00Z",
		"2031-01-02T03:04:05Z\n", "2031-01-02", " ",
	} {
		f.Add(text)
	}
	_, complaint := Expiry(token("abcdef", "expiration=tomorrow"))
	f.Fuzz(func(t *testing.T, text string) {
		secret := token("abcdef", "expiration="+text)
		expiry, err := Expiry(secret)
		if over := err != nil || expiry != nil && !now.Before(*expiry); over != secrets.HasExpired(secret, now) {
			t.Fatalf("got %v, %v", expiry, err)
		}
		if err != nil && (expiry != nil || err.Error() != complaint.Error()) {
			t.Fatalf("got %v, %v", expiry, err)
		}
	})
}
