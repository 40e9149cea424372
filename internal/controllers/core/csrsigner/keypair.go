package csrsigner

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/csr"
)

// keyPair is an authority in two files, which may be replaced while the process runs.
type keyPair struct {
	flagPrefix        string
	certFile, keyFile string

	mu            sync.Mutex
	authority     *csr.Authority
	cert, key     []byte
	lastComplaint string
}

func (p *keyPair) String() string {
	return fmt.Sprintf("--%s-cert-file and --%[1]s-key-file", p.flagPrefix)
}

func (p *keyPair) addFlags(flags *pflag.FlagSet, signers string) {
	flags.StringVar(&p.certFile, p.flagPrefix+"-cert-file", "", "PEM file of the certificate of the authority for "+signers+".")
	flags.StringVar(&p.keyFile, p.flagPrefix+"-key-file", "", "PEM file of the private key of the authority for "+signers+".")
}

func (p *keyPair) given() bool { return p.certFile != "" || p.keyFile != "" }

func (p *keyPair) validate() error {
	if p.certFile == "" || p.keyFile == "" {
		return fmt.Errorf("only one of %s is set: give both or neither", p)
	}
	_, err := p.reload()
	return err
}

// current reads the files for each certificate, which costs less than signing it. The two
// cannot be replaced in one step, so while they make no authority the last one serves.
func (p *keyPair) current(ctx context.Context) *csr.Authority {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, err := p.reload()
	switch {
	case err == nil:
		p.lastComplaint = ""
	case err.Error() != p.lastComplaint:
		p.lastComplaint = err.Error()
		klog.FromContext(ctx).Error(err, "Signing with the authority that was last read")
	}
	if changed {
		klog.FromContext(ctx).Info("Read a new signing authority", "file", p.certFile)
	}
	return p.authority
}

func (p *keyPair) reload() (changed bool, err error) {
	cert, certErr := configfile.Read(p.certFile)
	key, keyErr := configfile.Read(p.keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return false, fmt.Errorf("%s: %w", p, err)
	}
	if p.authority != nil && bytes.Equal(cert, p.cert) && bytes.Equal(key, p.key) {
		return false, nil
	}
	authority, err := csr.ParseAuthority(cert, key)
	if err != nil {
		return false, fmt.Errorf("%s (%s and %s): %w", p, p.certFile, p.keyFile, err)
	}
	p.authority, p.cert, p.key = authority, cert, key
	return true, nil
}
