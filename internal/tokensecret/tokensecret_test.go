package tokensecret

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

var cutoff = time.Date(2030, 6, 15, 12, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func keyOn(curve elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(curve, rand.Reader)) }

func inPEM(key crypto.Signer) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

// generated returns a token that an old version made, long ago, and its account.
func generated() (*v1.Secret, *v1.ServiceAccount) {
	secret := &v1.Secret{Type: v1.SecretTypeServiceAccountToken, ObjectMeta: metav1.ObjectMeta{
		Namespace: "team", Name: "robot-token", CreationTimestamp: metav1.NewTime(cutoff.AddDate(-1, 0, 0)),
		Annotations: map[string]string{v1.ServiceAccountNameKey: "robot"},
	}}
	return secret, &v1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "robot", UID: "1"}, Secrets: []v1.ObjectReference{{Name: secret.Name}},
	}
}

func TestEachKindOfKey(t *testing.T) {
	_, account := generated()
	for algorithm, key := range map[string]crypto.Signer{
		"RS256": must(rsa.GenerateKey(rand.Reader, 1024)), "ES256": keyOn(elliptic.P256()), "ES384": keyOn(elliptic.P384()), "ES512": keyOn(elliptic.P521()),
	} {
		token := must(must(NewIssuer(inPEM(key))).issue(account, "robot-token"))
		if _, err := jwt.Parse(token, func(*jwt.Token) (any, error) { return key.Public(), nil },
			jwt.WithValidMethods([]string{algorithm}), jwt.WithSubject("system:serviceaccount:team:robot")); err != nil {
			t.Errorf("%s: %v", algorithm, err)
		}
	}
	for name, file := range map[string][]byte{
		"empty": nil, "cut short": inPEM(keyOn(elliptic.P256()))[:80], "P-224": inPEM(keyOn(elliptic.P224())),
		"Ed25519": inPEM(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	} {
		if _, err := NewIssuer(file); err == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestCompletingKeepsWhatIsThereAndTheCacheHoldsNoToken(t *testing.T) {
	issuer, trim := must(NewIssuer(inPEM(keyOn(elliptic.P256())))), Secrets().Trim
	proptest.Check(t, func(t *rapid.T) {
		secret, account := generated()
		secret.Data = rapid.MapOf(rapid.SampledFrom([]string{"token", "namespace", "ca.crt", "own"}),
			rapid.SampledFrom([][]byte{{}, []byte("old"), []byte("roots")})).Draw(t, "data")
		roots, before := rapid.SampledFrom([]string{"", "roots"}).Draw(t, "roots"), secret.DeepCopy()
		done := must(Complete(secret, account, roots, issuer))
		if !IsComplete(done, roots) || done.Annotations[v1.ServiceAccountUIDKey] != "1" || !reflect.DeepEqual(secret, before) {
			t.Fatalf("%v became %v", before, done)
		}
		for key, value := range secret.Data {
			if len(value) > 0 && (key != "ca.crt" || roots == "") && !slices.Equal(done.Data[key], value) {
				t.Fatalf("%s became %q", key, done.Data[key])
			}
		}
		for _, whole := range []*v1.Secret{secret, done} {
			cached := whole.DeepCopy()
			trim(cached)
			trim(cached)
			if IsComplete(cached, roots) != IsComplete(whole, roots) || !BelongsTo(cached, account) || len(cached.Data["token"]) > 1 || cached.Data["own"] != nil {
				t.Fatalf("%v is cached as %v", whole, cached)
			}
		}
	})
}

func TestTheStepsOfRetirement(t *testing.T) {
	type (
		secret  = *v1.Secret
		account = *v1.ServiceAccount
	)
	labelled := func(labels map[string]string) func(secret, account) {
		return func(s secret, _ account) { s.Labels = labels }
	}
	for name, tc := range map[string]struct {
		change func(secret, account)
		want   Step
	}{
		"never used":             {labelled(nil), Invalidate},
		"used the day before":    {labelled(map[string]string{LastUsedLabel: "2030-06-14"}), Invalidate},
		"used on the day":        {labelled(map[string]string{LastUsedLabel: "2030-06-15"}), Keep},
		"used who knows when":    {labelled(map[string]string{LastUsedLabel: ""}), Keep},
		"invalid since the day":  {labelled(map[string]string{InvalidSinceLabel: "2030-06-15"}), Keep},
		"invalid for longer":     {labelled(map[string]string{InvalidSinceLabel: "2030-06-14"}), Delete},
		"invalid, but tried":     {labelled(map[string]string{InvalidSinceLabel: "2029-01-01", LastUsedLabel: "2030-07-01"}), Keep},
		"invalid who knows when": {labelled(map[string]string{InvalidSinceLabel: "yes"}), Invalidate},
		"new":                    {func(s secret, _ account) { s.CreationTimestamp.Time = cutoff }, Keep},
		"deleted":                {func(s secret, _ account) { s.DeletionTimestamp = &s.CreationTimestamp }, Keep},
		"of another type":        {func(s secret, _ account) { s.Type = v1.SecretTypeOpaque }, Keep},
		"made by hand":           {func(_ secret, a account) { a.Secrets[0].Name = "another" }, Keep},
		"of a former account":    {func(s secret, _ account) { s.Annotations[v1.ServiceAccountUIDKey] = "0" }, Keep},
	} {
		s, a := generated()
		tc.change(s, a)
		if got := Retire(s, a, cutoff); got != tc.want {
			t.Errorf("%s: got step %d, want %d", name, got, tc.want)
		}
	}
}

// references returns, by path, a value of the type for each field in it that names a Secret.
func references(t reflect.Type, path string) map[string]reflect.Value {
	found := map[string]reflect.Value{}
	switch t.Kind() {
	case reflect.String:
		if p := strings.ToLower(path); strings.Contains(p, "secret") && strings.HasSuffix(p, "name") {
			found[path] = reflect.ValueOf("wanted").Convert(t)
		}
	case reflect.Pointer:
		for path, inner := range references(t.Elem(), path) {
			found[path] = reflect.New(t.Elem())
			found[path].Elem().Set(inner)
		}
	case reflect.Slice:
		for path, inner := range references(t.Elem(), path) {
			found[path] = reflect.Append(reflect.Zero(t), inner)
		}
	case reflect.Struct:
		for field := range t.Fields() {
			if !field.IsExported() {
				continue
			}
			for path, inner := range references(field.Type, path+"."+field.Name) {
				found[path] = reflect.New(t).Elem()
				found[path].FieldByIndex(field.Index).Set(inner)
			}
		}
	}
	return found
}

func TestEveryWayInWhichAPodCanNameASecretCounts(t *testing.T) {
	ways := references(reflect.TypeFor[v1.PodSpec](), "")
	if len(ways) < 18 {
		t.Fatalf("only %d ways were found", len(ways))
	}
	for path, spec := range ways {
		if !slices.Contains(NamedBy(spec.Addr().Interface().(*v1.PodSpec)), "wanted") {
			t.Errorf("%s is overlooked", path)
		}
	}
}
