package bootstraptoken

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func token(id string, overrides ...string) *v1.Secret {
	data := map[string][]byte{"token-id": []byte(id), "token-secret": []byte("0123456789abcdef"), "usage-bootstrap-signing": []byte("true")}
	for _, override := range overrides {
		key, value, _ := strings.Cut(override, "=")
		data[key] = []byte(value)
	}
	return &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-" + id}, Data: data}
}

// signature follows RFC 7515, appendix F.
func signature(id, content string) string {
	encode := base64.RawURLEncoding.EncodeToString
	header := encode([]byte(`{"alg":"HS256","kid":"` + id + `"}`))
	mac := hmac.New(sha256.New, []byte("0123456789abcdef"))
	mac.Write([]byte(header + "." + encode([]byte(content))))
	return header + ".." + encode(mac.Sum(nil))
}

func TestWhichTokensSign(t *testing.T) {
	deleted := token("abcdef")
	deleted.DeletionTimestamp = &metav1.Time{Time: now}
	for name, tc := range map[string]struct {
		token *v1.Secret
		signs bool
	}{
		"lasting":              {token("abcdef"), true},
		"in another zone":      {token("abcdef", "expiration=2030-01-02T00:00:00-05:00"), true},
		"just expired":         {token("abcdef", "expiration=2030-01-02T03:04:05Z"), false},
		"unreadable expiry":    {token("abcdef", "expiration=tomorrow"), false},
		"not for signing":      {token("abcdef", "usage-bootstrap-signing=True"), false},
		"no secret":            {token("abcdef", "token-secret="), false},
		"named after another":  {token("abcdef", "token-id=fedcba"), false},
		"an ID that is no key": {token("abc/ef"), false},
		"deleted":              {deleted, false},
	} {
		signed, _, err := Sign(map[string]string{"kubeconfig": "text"}, []*v1.Secret{tc.token}, now)
		if err != nil || (len(signed) == 2) != tc.signs {
			t.Errorf("%s: got %v, %v", name, signed, err)
		}
	}
}

func TestSigningLeavesJustTheRightSignatures(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		keys := rapid.SampledFrom([]string{"kubeconfig", "note", "jws-kubeconfig-token0", "jws-kubeconfig-former"})
		data := rapid.MapOf(keys, rapid.String()).Draw(t, "data")
		before, want, wantUntil := maps.Clone(data), maps.Clone(data), time.Duration(0)
		kubeconfig, signable := data["kubeconfig"]
		maps.DeleteFunc(want, func(key, _ string) bool { return signable && strings.HasPrefix(key, "jws-") })
		var tokens []*v1.Secret
		for i, hours := range rapid.SliceOfN(rapid.IntRange(-2, 3), 0, 4).Draw(t, "lives") {
			id, life := fmt.Sprint("token", i), time.Duration(hours)*time.Hour
			tokens = append(tokens, token(id, "expiration="+now.Add(life).Format(time.RFC3339)))
			if signable && life > 0 {
				want["jws-kubeconfig-"+id] = signature(id, kubeconfig)
				if wantUntil == 0 || life < wantUntil {
					wantUntil = life
				}
			}
		}
		got, until, err := Sign(data, tokens, now)
		if err != nil || !maps.Equal(got, want) || !maps.Equal(data, before) || (until == nil) != (wantUntil == 0) || until != nil && until.Sub(now) != wantUntil {
			t.Fatalf("got %q until %v, %v; want %q for %s", got, until, err, want, wantUntil)
		}
	})
}
