package cloudmanager

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/suggest"
)

const secretTimeout = 30 * time.Second

var errNoSecret = errors.New("the Secret does not exist: create it, or correct --cloud-config-secret-name")

// source is where the provider's configuration is: in a file, else in a Secret, else nowhere.
type source struct {
	file                   string
	secret, namespace, key string
	reloadAll              bool
}

func (s *source) addFlags(fs *pflag.FlagSet) {
	fs.StringVar(&s.file, "cloud-config", "", "The provider's configuration file, of at most 1 MiB.")
	fs.StringVar(&s.secret, "cloud-config-secret-name", "", "A Secret that holds the provider's configuration. It is read only if --cloud-config is empty.")
	fs.StringVar(&s.namespace, "cloud-config-secret-namespace", metav1.NamespaceSystem, "The namespace of that Secret.")
	fs.StringVar(&s.key, "cloud-config-key", "cloud-config", "The configuration's key in that Secret.")
	fs.BoolVar(&s.reloadAll, "enable-dynamic-reloading", false,
		"Apply a changed configuration with no restart, if the provider can. Such a provider takes new credentials even without this flag.")
}

func (s *source) inSecret() bool { return s.file == "" && s.secret != "" }

// String starts a message about the configuration.
func (s *source) String() string {
	if s.inSecret() {
		return fmt.Sprintf("key %s of the Secret %s/%s", s.key, s.namespace, s.secret)
	}
	return "--cloud-config " + s.file
}

// logValues names the configuration in a log line.
func (s *source) logValues() []any {
	if s.inSecret() {
		return []any{"secret", s.namespace + "/" + s.secret, "key", s.key}
	}
	return []any{"file", s.file}
}

func (s *source) validate() error {
	if !s.inSecret() {
		return nil
	}
	check := func(flag, value string, faults []string, fix string) error {
		if len(faults) == 0 {
			return nil
		}
		return fmt.Errorf("%s %q is not valid: %s", flag, value, fix)
	}
	return errors.Join(
		check("--cloud-config-secret-name", s.secret, validation.IsDNS1123Subdomain(s.secret), "give the name alone, in lower case"),
		check("--cloud-config-secret-namespace", s.namespace, validation.IsDNS1123Label(s.namespace), "use lower-case letters, digits and inner hyphens"),
		check("--cloud-config-key", s.key, validation.IsConfigMapKey(s.key), "use letters, digits, hyphens, dots and underscores"))
}

// rules reach no other Secret. The events say what became of a change to it.
func (s *source) rules() (map[string][]rbacv1.PolicyRule, error) {
	if !s.inSecret() {
		return nil, nil
	}
	return map[string][]rbacv1.PolicyRule{s.namespace: {
		access.Rule("", "secrets", "get list watch", s.secret),
		access.Rule("", "events", "create"),
	}}, s.validate()
}

// read needs the client only for a Secret.
func (s *source) read(ctx context.Context, client kubernetes.Interface) (config, error) {
	if !s.inSecret() {
		return s.readFile()
	}
	if err := s.validate(); err != nil {
		return config{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	secret, err := client.CoreV1().Secrets(s.namespace).Get(ctx, s.secret, metav1.GetOptions{})
	switch {
	case live.Gone(err):
		err = errNoSecret
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("%w: apply the output of the rbac command, run with the same flags", err)
	case err == nil:
		var found config
		if found, err = s.from(secret); err == nil {
			return found, nil
		}
	}
	return config{}, fmt.Errorf("%s: %w", s, err)
}

func (s *source) readFile() (config, error) {
	if s.file == "" {
		return config{}, nil
	}
	text, err := configfile.Read(s.file)
	if err != nil {
		return config{}, fmt.Errorf("--cloud-config: %w", err)
	}
	return config{given: true, text: string(text)}, nil
}

func (s *source) from(secret *v1.Secret) (config, error) {
	data, ok := secret.Data[s.key]
	switch {
	case len(secret.Data) == 0:
		return config{}, errors.New("the Secret is empty: add the key")
	case !ok:
		return config{}, fmt.Errorf("the Secret has no such key: add it, or correct --cloud-config-key: %s", suggest.Hint(s.key, slices.Sorted(maps.Keys(secret.Data))))
	}
	text, err := configfile.ReadFrom(bytes.NewReader(data))
	return config{given: true, text: string(text)}, err
}

// config is what a source held at one time.
type config struct {
	given bool
	text  string
}

func (c config) reader() io.Reader {
	if !c.given {
		return nil
	}
	return strings.NewReader(c.text)
}
