package connect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// newCredential turns instance discovery off: it would ask the public cloud whether to
// trust the login host that the admin has chosen.
func newCredential(id config.Identity, certificate []byte, options policy.ClientOptions) (azcore.TokenCredential, error) {
	if id.Method != config.ManagedIdentity && options.Cloud.ActiveDirectoryAuthorityHost == "" {
		return nil, errors.New("the cloud has no login endpoint; add activeDirectoryEndpoint to its file, or use a managed identity")
	}
	switch id.Method {
	case config.WorkloadIdentity:
		if _, err := readAssertion(id.TokenFile); err != nil {
			return nil, err
		}
		return azidentity.NewClientAssertionCredential(id.Tenant, id.Client, func(ctx context.Context) (string, error) {
			assertion, err := readAssertion(id.TokenFile)
			if err != nil {
				noteCause(ctx, loginFailure{text: err.Error(), credentials: true})
			}
			return assertion, err
		}, &azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	case config.ManagedIdentity:
		return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{ClientOptions: options, ID: assignedID(id.Assigned)})
	case config.ClientSecret:
		return azidentity.NewClientSecretCredential(id.Tenant, id.Client, string(id.Secret),
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	}
	chain, key, err := azidentity.ParseCertificates(certificate, []byte(id.CertificatePassword))
	if err != nil && id.CertificatePassword != "" {
		// A password that is left over from a PKCS#12 file does no harm to a PEM file.
		chain, key, err = azidentity.ParseCertificates(certificate, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("aadClientCertPath %s: no certificate and key can be read from it; "+
			"save both as PEM, unencrypted, or as PKCS#12 with 3DES and check aadClientCertPassword", id.CertificateFile)
	}
	return azidentity.NewClientCertificateCredential(id.Tenant, id.Client, chain, key,
		&azidentity.ClientCertificateCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true, SendCertificateChain: true})
}

func assignedID(id string) azidentity.ManagedIDKind {
	switch {
	case id == "":
		return nil
	case strings.Contains(strings.ToLower(id), "/subscriptions/"):
		return azidentity.ResourceID(id)
	}
	return azidentity.ClientID(id)
}

// readAssertion is called for each new token, since the kubelet keeps replacing the file.
func readAssertion(path string) (string, error) {
	text, err := configfile.Read(path)
	assertion := strings.TrimSpace(string(text))
	if err == nil && assertion == "" {
		err = fmt.Errorf("%s: the file is empty", path)
	}
	if err != nil {
		return "", fmt.Errorf("reading the federated token: %w", err)
	}
	return assertion, nil
}

// readCertificate gives nothing for another method. A PKCS#12 file is no text.
func readCertificate(id config.Identity) ([]byte, error) {
	const limit = 1 << 20
	if id.Method != config.ClientCertificate {
		return nil, nil
	}
	file, err := os.Open(id.CertificateFile)
	if err != nil {
		return nil, fmt.Errorf("aadClientCertPath: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, fmt.Errorf("aadClientCertPath: %w", err)
	}
	if len(content) > limit {
		return nil, fmt.Errorf("aadClientCertPath %s: the file is larger than the limit of 1 MiB", id.CertificateFile)
	}
	if text, err := configfile.ReadFrom(bytes.NewReader(content)); err == nil && bytes.Contains(text, []byte("-----BEGIN ")) {
		return text, nil
	}
	return content, nil
}
