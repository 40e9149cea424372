package csrsigner

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/csr"
)

type options struct {
	longest time.Duration
	common  *keyPair
	// own has each signer's flags, in the order of the help.
	own []signerFlags
	// pairs has the signers that are on, once the flags are validated.
	pairs map[string]*keyPair
}

type signerFlags struct {
	signer string
	*keyPair
}

func newOptions() *options {
	return &options{
		common: &keyPair{flagPrefix: "cluster-signing"},
		own: []signerFlags{
			{csr.APIServerClient, &keyPair{flagPrefix: "cluster-signing-kube-apiserver-client"}},
			{csr.KubeletClient, &keyPair{flagPrefix: "cluster-signing-kubelet-client"}},
			{csr.KubeletServing, &keyPair{flagPrefix: "cluster-signing-kubelet-serving"}},
			{csr.LegacyUnknown, &keyPair{flagPrefix: "cluster-signing-legacy-unknown"}},
		},
	}
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.longest, "cluster-signing-duration", 365*24*time.Hour,
		"The longest lifetime of a certificate. A request may ask for less in spec.expirationSeconds.")
	o.common.addFlags(flags, "all four built-in signers")
	for _, own := range o.own {
		own.addFlags(flags, own.signer)
	}
}

func (o *options) validate() error {
	var problems []error
	if o.longest <= 0 {
		problems = append(problems, fmt.Errorf("--cluster-signing-duration is %s: use a positive lifetime, such as 8760h", o.longest))
	}
	if o.common.given() {
		problems = append(problems, o.common.validate())
	}
	o.pairs = map[string]*keyPair{}
	for _, own := range o.own {
		switch {
		case own.given() && o.common.given():
			problems = append(problems, fmt.Errorf("%s cannot be combined with %s: give one authority for all signers, or one for each", own, o.common))
		case own.given():
			problems = append(problems, own.validate())
			o.pairs[own.signer] = own.keyPair
		case o.common.given():
			o.pairs[own.signer] = o.common
		}
	}
	return errors.Join(problems...)
}
