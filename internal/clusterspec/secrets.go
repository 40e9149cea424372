package clusterspec

import (
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// KeyBytes is the length of an encryption key.
const KeyBytes = 32

// DecodeKey reads an encryption key. Its error holds no part of the text.
func DecodeKey(text string) ([]byte, error) {
	const fix = "make one with: head -c 32 /dev/urandom | base64"
	key, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	switch {
	case err != nil:
		return nil, errors.New("the key is not base64: " + fix)
	case len(key) != KeyBytes:
		return nil, fmt.Errorf("the key has %d bytes, not %d: %s", len(key), KeyBytes, fix)
	}
	return key, nil
}

// Split returns the token's public half, and its secret if the spec gives one.
func (t BootstrapToken) Split() (id, secret string) {
	id, secret, _ = strings.Cut(t.Token, ".")
	return id, secret
}

// HasSecrets reports whether WithoutSecrets would leave anything out.
func (s *Spec) HasSecrets() bool { return !reflect.DeepEqual(s, s.WithoutSecrets()) }

// WithoutSecrets returns a copy that may be stored and shown. Applying that keeps
// the secrets that a cluster has.
func (s *Spec) WithoutSecrets() *Spec {
	s = s.DeepCopy()
	cluster := &s.Cluster.Spec
	cluster.Encryption.Key = ""
	for i, token := range cluster.BootstrapTokens {
		cluster.BootstrapTokens[i].Token, _ = token.Split()
	}
	return s
}
