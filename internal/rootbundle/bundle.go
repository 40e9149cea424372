// Package rootbundle reads the certificates with which pods verify the API server, for
// the loops that hand them out.
package rootbundle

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

// Bundle is text that anyone may read: it holds certificates and nothing else.
type Bundle struct {
	Text string
	// Trimmed says that the source held something else as well.
	Trimmed bool
}

// read parses a file as people save it. Its errors name the file.
func read(path string) (Bundle, error) {
	text, err := configfile.Read(path)
	if err != nil {
		return Bundle{}, err
	}
	parsed, err := parse(text)
	if err != nil {
		return Bundle{}, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// ofClient is empty if the client trusts the system's roots, or anything.
func ofClient(config *rest.Config) (Bundle, error) {
	switch {
	case len(config.CAData) > 0:
		text, err := configfile.ReadFrom(bytes.NewReader(config.CAData))
		if err != nil {
			return Bundle{}, err
		}
		return parse(text)
	case config.CAFile != "":
		return read(config.CAFile)
	}
	return Bundle{}, nil
}

// parse keeps what it recognises instead of dropping what looks secret,
// since a key may be damaged, commented out or dumped as text.
func parse(text []byte) (Bundle, error) {
	const begin = "-----BEGIN CERTIFICATE-----"
	pieces := strings.Split("\n"+string(text), "\n"+begin)[1:]
	if len(pieces) == 0 {
		return Bundle{}, errors.New("there is no certificate; give the authority's certificates in PEM form")
	}
	var certificates strings.Builder
	for i, piece := range pieces {
		block, _ := pem.Decode([]byte(begin + piece))
		if block == nil || block.Type != "CERTIFICATE" {
			return Bundle{}, fmt.Errorf("certificate %d is cut short or damaged; copy it again", i+1)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return Bundle{}, fmt.Errorf("certificate %d is not valid; replace or remove it: %w", i+1, err)
		}
		certificates.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
	}
	if withoutSpace(certificates.String()) != withoutSpace(string(text)) {
		return Bundle{Text: certificates.String(), Trimmed: true}, nil
	}
	// The file's own layout is what the stock loop has published.
	return Bundle{Text: string(text)}, nil
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }
