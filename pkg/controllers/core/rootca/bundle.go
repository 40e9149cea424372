package rootca

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/configfile"
)

// bundle is text that anyone may read: it holds certificates and nothing else.
type bundle struct {
	text string
	// trimmed says that the source held something else as well.
	trimmed bool
}

func readBundle(path string) (bundle, error) {
	text, err := configfile.Read(path)
	if err != nil {
		return bundle{}, err
	}
	parsed, err := parseBundle(text)
	if err != nil {
		return bundle{}, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// clientBundle is empty if the client trusts the system's roots, or anything.
func clientBundle(config *rest.Config) (bundle, error) {
	switch {
	case len(config.CAData) > 0:
		text, err := configfile.ReadFrom(bytes.NewReader(config.CAData))
		if err != nil {
			return bundle{}, err
		}
		return parseBundle(text)
	case config.CAFile != "":
		return readBundle(config.CAFile)
	}
	return bundle{}, nil
}

// parseBundle keeps what it recognises instead of dropping what looks secret,
// since a key may be damaged, commented out or dumped as text.
func parseBundle(text []byte) (bundle, error) {
	const begin = "-----BEGIN CERTIFICATE-----"
	pieces := strings.Split("\n"+string(text), "\n"+begin)[1:]
	if len(pieces) == 0 {
		return bundle{}, errors.New("there is no certificate; give the authority's certificates in PEM form")
	}
	var certificates strings.Builder
	for i, piece := range pieces {
		block, _ := pem.Decode([]byte(begin + piece))
		if block == nil || block.Type != "CERTIFICATE" {
			return bundle{}, fmt.Errorf("certificate %d is cut short or damaged; copy it again", i+1)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return bundle{}, fmt.Errorf("certificate %d is not valid; replace or remove it: %w", i+1, err)
		}
		certificates.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
	}
	if withoutSpace(certificates.String()) != withoutSpace(string(text)) {
		return bundle{text: certificates.String(), trimmed: true}, nil
	}
	// The file's own layout is what the stock loop has published.
	return bundle{text: string(text)}, nil
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }
