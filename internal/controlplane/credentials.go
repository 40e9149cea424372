package controlplane

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tropopause/tropopause/internal/pki"
)

// AdminConfig returns a new client configuration for a member of
// system:masters, with no rate limit.
func (c *ControlPlane) AdminConfig() *rest.Config { return c.config(c.port, c.admin) }

// Config returns a client configuration for any user, with no rate limit.
func (c *ControlPlane) Config(user string, groups ...string) (*rest.Config, error) {
	pair, err := c.ca.Client(user, groups...)
	if err != nil {
		return nil, err
	}
	return c.config(c.port, pair), nil
}

func (c *ControlPlane) config(port int, client pki.Pair) *rest.Config {
	return &rest.Config{
		Host: "https://" + net.JoinHostPort(loopback, strconv.Itoa(port)),
		QPS:  -1,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   slices.Clone(c.ca.Cert),
			CertData: slices.Clone(client.Cert),
			KeyData:  slices.Clone(client.Key),
		},
	}
}

// WriteKubeconfig writes a self-contained kubeconfig file for any user.
func (c *ControlPlane) WriteKubeconfig(path, user string, groups ...string) error {
	data, err := c.kubeconfig(loopback, user, groups)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return pki.WriteSecret(path, data)
}

// NodeKubeconfig returns a self-contained kubeconfig for any user on a real node.
func (c *ControlPlane) NodeKubeconfig(user string, groups ...string) ([]byte, error) {
	return c.kubeconfig(c.options.NodeAddress.String(), user, groups)
}

func (c *ControlPlane) url(host string) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(c.port))
}

func (c *ControlPlane) kubeconfig(host, user string, groups []string) ([]byte, error) {
	config, err := c.Config(user, groups...)
	if err != nil {
		return nil, err
	}
	const name = "local-cluster"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.url(host), CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	})
}

// CAFile holds the certificate of the authority behind the API server and its
// clients.
func (c *ControlPlane) CAFile() string { return c.ca.CertFile }

// ServiceAccountKeyFile holds the key that signs service account tokens.
func (c *ControlPlane) ServiceAccountKeyFile() string {
	return filepath.Join(c.options.pkiDir(), "service-account.key")
}

// ServingArgs returns the flags that make a Kubernetes component serve on
// loopback, with a certificate from the cluster's authority.
func (c *ControlPlane) ServingArgs(name string, extraHosts ...string) ([]string, error) {
	pair, err := c.ca.Server(name, slices.Concat([]string{loopback, "localhost"}, extraHosts)...)
	if err != nil {
		return nil, err
	}
	certFile, keyFile, err := pair.Write(c.options.pkiDir(), name)
	if err != nil {
		return nil, err
	}
	return []string{"--bind-address=" + loopback, "--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile}, nil
}

// Probe asks a component that was given ServingArgs for each path, as the
// administrator, and explains the first answer that is not 200.
func (c *ControlPlane) Probe(ctx context.Context, port int, paths ...string) error {
	_, err := c.Get(ctx, port, paths...)
	return err
}

// Get does as Probe does, and returns the last answer.
func (c *ControlPlane) Get(ctx context.Context, port int, paths ...string) (body []byte, err error) {
	config := c.config(port, c.admin)
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig}}
	defer client.CloseIdleConnections()
	for _, path := range paths {
		if body, err = get(ctx, client, config.Host+path); err != nil {
			return nil, err
		}
	}
	return body, nil
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	if err != nil || response.StatusCode == http.StatusOK {
		return body, err
	}
	// A health endpoint also lists the checks that pass.
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(body)), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "[+]")
	})
	return nil, fmt.Errorf("%s answers %s: %s", request.URL.Path, response.Status, strings.Join(lines, "; "))
}
