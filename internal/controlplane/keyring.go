package controlplane

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/pki"
)

const (
	// keyringFile is what every API server reads as it starts. Its first key encrypts.
	// No key is ever dropped, as nothing could prove that no revision needs it.
	keyringFile = "encryption.json"
	// rewrittenFile names the key with which all Secrets were last stored.
	rewrittenFile = "encrypted-with"
	keyBytes      = 32
)

// keyring is an EncryptionConfiguration with a secretbox provider, and then identity
// for Secrets from before there was a key.
type keyring struct {
	metav1.TypeMeta `json:",inline"`
	Resources       [1]struct {
		Resources []string `json:"resources"`
		Providers [2]struct {
			Secretbox struct {
				Keys []namedKey `json:"keys"`
			} `json:"secretbox,omitzero"`
			Identity *struct{} `json:"identity,omitempty"`
		} `json:"providers"`
	} `json:"resources"`
}

type namedKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// keyName is stored with each Secret, so a key that comes back must get the same one.
func keyName(key []byte) string { return fmt.Sprintf("key-%.8x", sha256.Sum256(key)) }

func readKeys(dir string) ([]namedKey, error) {
	path := filepath.Join(dir, keyringFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var ring keyring
	// A decoder's error could quote a key.
	if json.Unmarshal(data, &ring) != nil || len(ring.Resources[0].Providers[0].Secretbox.Keys) == 0 {
		return nil, fmt.Errorf("%s is damaged, and holds the keys of the Secrets: restore it", path)
	}
	return ring.Resources[0].Providers[0].Secretbox.Keys, nil
}

func writeKeys(dir string, keys []namedKey) error {
	ring := keyring{TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration"}}
	secrets := &ring.Resources[0]
	secrets.Resources, secrets.Providers[0].Secretbox.Keys, secrets.Providers[1].Identity = []string{"secrets"}, keys, &struct{}{}
	data, err := json.Marshal(ring)
	if err != nil {
		return err
	}
	return pki.WriteDurably(filepath.Join(dir, keyringFile), data)
}

// EncryptsWith reports whether the control plane in dir stores Secrets with that key.
func EncryptsWith(dir string, key []byte) (bool, error) {
	keys, err := readKeys(dir)
	return len(keys) > 0 && bytes.Equal(keys[0].Secret, key), err
}

// SetKey makes a key the one that encrypts. Nil keeps the present one, or generates
// the first. Reload must restart the API servers that are running: all of them learn
// to read with the key before any writes with it.
func (c *ControlPlane) SetKey(key []byte, reload func() error) error {
	dir := c.options.Dir
	keys, err := readKeys(dir)
	if err != nil {
		return err
	}
	if len(keys) > 0 && (key == nil || bytes.Equal(keys[0].Secret, key)) {
		return c.finishReload(reload)
	}
	if used, err := os.ReadFile(filepath.Join(dir, rewrittenFile)); len(keys) == 0 && err == nil && string(used) != keyName(key) {
		return fmt.Errorf("%s is missing, and held the key of the Secrets: restore it, or give that key in spec.encryption", filepath.Join(dir, keyringFile))
	}
	if key == nil {
		key = make([]byte, keyBytes)
		_, _ = rand.Read(key) // It never fails.
	}
	named := []namedKey{{keyName(key), key}}
	others := slices.DeleteFunc(keys, func(k namedKey) bool { return bytes.Equal(k.Secret, key) })
	if err := writeKeys(dir, slices.Concat(others, named)); err != nil {
		return err
	}
	if err := reload(); err != nil {
		return err
	}
	c.staleServers = true
	if err := writeKeys(dir, slices.Concat(named, others)); err != nil {
		return err
	}
	return c.finishReload(reload)
}

func (c *ControlPlane) finishReload(reload func() error) error {
	if !c.staleServers {
		return nil
	}
	err := reload()
	c.staleServers = err != nil
	return err
}

// hasServed reports whether a cluster has ever finished a start here.
func (c *ControlPlane) hasServed() bool {
	_, err := os.Stat(filepath.Join(c.options.Dir, rewrittenFile))
	return err == nil
}

// RewriteSecrets stores every Secret with the present key, unless that has been done.
func (c *ControlPlane) RewriteSecrets(ctx context.Context, client kubernetes.Interface) error {
	keys, err := readKeys(c.options.Dir)
	if err != nil || len(keys) == 0 || c.staleServers {
		return err
	}
	mark := filepath.Join(c.options.Dir, rewrittenFile)
	if done, err := os.ReadFile(mark); err == nil && string(done) == keys[0].Name {
		return nil
	}
	for options := (metav1.ListOptions{Limit: 100}); ; {
		page, err := client.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return fmt.Errorf("encrypt the Secrets again: %w", err)
		}
		for _, secret := range page.Items {
			// A server stores even an unchanged object if it had another key. Whoever wins a conflict does so too.
			_, err := client.CoreV1().Secrets(secret.Namespace).Update(ctx, &secret, metav1.UpdateOptions{})
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return fmt.Errorf("encrypt the Secret %s/%s again: %w", secret.Namespace, secret.Name, err)
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return pki.WriteSecret(mark, []byte(keys[0].Name))
		}
	}
}
