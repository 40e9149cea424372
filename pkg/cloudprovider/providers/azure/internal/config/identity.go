package config

import (
	"fmt"
	"regexp"
	"strings"
)

const tokenFileVariable = "AZURE_FEDERATED_TOKEN_FILE"

var guid = regexp.MustCompile(`^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$`)

// offer chooses a method, unless an earlier key has.
func (r *reader) offer(set bool, v *value, method Method) {
	if set && r.signIn == nil {
		r.signIn, r.Auth.Identity.Method = v, method
	}
}

func (r *reader) client(v *value) {
	// What looks like no id may be the secret, in the wrong place.
	r.Auth.Identity.Client, v.private = v.text, !guid.MatchString(v.text)
}

func (r *reader) workloadIdentity(v *value) {
	if r.values["aadFederatedTokenFile"].source == tokenFileVariable {
		v.line, v.text, v.source = 0, "true", tokenFileVariable
	}
	r.offer(v.isTrue(), v, WorkloadIdentity)
}

func (r *reader) clientSecret(v *value) {
	v.text = strings.TrimSpace(v.text)
	r.Auth.Identity.Secret = Secret(v.text)
	r.offer(v.text != "", v, ClientSecret)
}

func (r *reader) dataPlaneIdentity(v *value) {
	if v.text != "" && r.signIn != nil {
		r.warn(v, "is ignored, since %s is set; remove one of the two", r.signIn.label())
		v.useDefault()
	}
	r.refuseIf(v.text != "", v, "the data-plane identity file", "use a workload identity or a managed identity")
}

// checkIdentity only warns, since a file is also checked where the manager's environment is not.
func (r *reader) checkIdentity() {
	if err := r.Auth.Identity.Check(); err != nil && r.Err() == nil {
		r.Warn(0, "the manager will not start in this environment: %v", err)
	}
}

// Check names what the identity lacks.
func (i Identity) Check() error {
	const lacks = "signing in with a %s needs %s, or the variable %s"
	switch {
	case i.Method == "":
		return fmt.Errorf("there are no credentials; set useManagedIdentityExtension, aadClientSecret or aadClientCertPath, or the variable %s", tokenFileVariable)
	case i.Method == ManagedIdentity:
	case i.Tenant == "":
		return fmt.Errorf(lacks, i.Method, "tenantId", "AZURE_TENANT_ID")
	case i.Client == "":
		return fmt.Errorf(lacks, i.Method, "aadClientId", "AZURE_CLIENT_ID")
	case i.Method == WorkloadIdentity && i.TokenFile == "":
		return fmt.Errorf(lacks, i.Method, "aadFederatedTokenFile", tokenFileVariable)
	}
	return nil
}
