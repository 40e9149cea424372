package controlplane

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/pki"
)

const (
	// kubeletClient is the user that API servers are to kubelets.
	kubeletClient          = "kube-apiserver-kubelet-client"
	kubeletClientAuthority = "kubelet-client-ca"
)

// forNodes takes an address, a port and a kubeconfig. By cluster-info, as with kubeadm,
// an installer finds the API server for pods that start before kube-proxy.
const forNodes = `apiVersion: v1
kind: Endpoints
metadata: {name: kubernetes, namespace: default, labels: {endpointslice.kubernetes.io/skip-mirror: "true"}}
subsets: [{addresses: [{ip: %[1]s}], ports: [{name: https, port: %[2]d}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kubernetes, namespace: default, labels: {kubernetes.io/service-name: kubernetes}}
addressType: IPv4
endpoints: [{addresses: [%[1]s], conditions: {ready: true}}]
ports: [{name: https, port: %[2]d}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
data: {kubeconfig: %[3]q}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "tropopause:` + kubeletClient + `"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kubelet-api-admin"}
subjects: [{kind: User, name: ` + kubeletClient + `}]
`

// PublishEndpoints tells real nodes and their pods where the API is, and lets API servers into kubelets.
func (c *ControlPlane) PublishEndpoints(ctx context.Context) error {
	address := c.options.NodeAddress.String()
	info, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: c.url(address), CertificateAuthorityData: c.ca.Cert},
	}})
	if err != nil {
		return err
	}
	return manifest.Apply(ctx, c.AdminConfig(), fmt.Appendf(nil, forNodes, address, c.port, info))
}

// TokenKubeconfig is for a real node that has only a token.
func (c *ControlPlane) TokenKubeconfig(token string) ([]byte, error) {
	const name = "bootstrap"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.url(c.options.NodeAddress.String()), CertificateAuthorityData: c.ca.Cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// CAKeyFile holds the key of the authority in CAFile, with which a core manager signs kubelets' certificates.
func (c *ControlPlane) CAKeyFile() string { return filepath.Join(c.options.pkiDir(), "ca.pem") }

// KubeletPair returns the certificate and key with which a kubelet serves.
func (c *ControlPlane) KubeletPair(node string, address netip.Addr) (pki.Pair, error) {
	return c.ca.Server(node, node, address.String())
}

// KubeletClientAuthorities returns the certificates of those whose clients a kubelet may trust.
func (c *ControlPlane) KubeletClientAuthorities() ([]byte, error) {
	own, err := os.ReadFile(filepath.Join(c.options.pkiDir(), kubeletClientAuthority+".crt"))
	return append(own, c.ca.Cert...), err
}
