package rootbundle

import (
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
)

// Source is --root-ca-file, and what stands in for it.
type Source struct {
	file     string
	fromFile Bundle
}

// AddFlag is for Controller.Flags.
func (s *Source) AddFlag(flags *pflag.FlagSet) {
	flags.StringVar(&s.file, "root-ca-file", "",
		"PEM file of the certificates with which pods verify the API server. The default is the authority that this process trusts.")
}

// Validate reads the file, if one is named.
func (s *Source) Validate() (err error) {
	if s.file == "" {
		return nil
	}
	if s.fromFile, err = read(s.file); err != nil {
		return fmt.Errorf("--root-ca-file: %w", err)
	}
	return nil
}

// Bundle is what Validate read, or else the authority that the client trusts.
func (s *Source) Bundle(config *rest.Config) (Bundle, error) {
	if s.file != "" {
		return s.fromFile, nil
	}
	own, err := ofClient(config)
	if err != nil {
		return Bundle{}, fmt.Errorf("--root-ca-file is not set, and the client's own authority cannot be published: %w", err)
	}
	return own, nil
}
