package controlplane

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/process"
)

// The API server waits for open watches before it exits, and holds no state
// that is worth the wait.
const apiServerGrace = 2 * time.Second

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, userGroups: ["system:masters"]}
- {level: Metadata}
`

func (c *ControlPlane) startAPIServer(ctx context.Context) error {
	args, err := c.apiServerArgs()
	if err != nil {
		return err
	}
	c.apiServer, c.port, err = process.Serve(ctx, process.Server{
		Port: c.options.Port,
		Command: func(port int) process.Command {
			return process.Command{
				Name:  "kube-apiserver",
				Path:  c.options.APIServer,
				Args:  slices.Concat(args, []string{"--secure-port=" + strconv.Itoa(port)}, c.options.APIServerArgs),
				Log:   c.LogFile("kube-apiserver"),
				Grace: apiServerGrace,
			}
		},
		Ready: func(ctx context.Context, port int) error {
			// /readyz covers the built-in roles, but none of the others.
			return c.Probe(ctx, port,
				"/readyz",
				"/api/v1/namespaces/default",
				"/api/v1/namespaces/kube-public",
				"/api/v1/namespaces/kube-node-lease",
				"/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
				"/api/v1/namespaces/default/services/kubernetes",
			)
		},
	})
	return err
}

func (c *ControlPlane) apiServerArgs() ([]string, error) {
	o := c.options
	hosts := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc"}
	for _, cidr := range o.ServiceCIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, fmt.Errorf("service range: %w", err)
		}
		hosts = append(hosts, prefix.Masked().Addr().Next().String())
	}
	if o.NodeAddress.IsValid() {
		hosts = append(hosts, o.NodeAddress.String())
	}
	serving, err := c.ServingArgs("kube-apiserver", hosts...)
	if err != nil {
		return nil, err
	}
	if err := pki.EnsureKey(c.ServiceAccountKeyFile()); err != nil {
		return nil, err
	}
	// Servers that delegate authentication read this authority from a
	// ConfigMap, and complain if there is none.
	frontProxy, err := pki.OpenAuthority(o.pkiDir(), "front-proxy-ca")
	if err != nil {
		return nil, err
	}
	network, err := c.networkArgs()
	if err != nil {
		return nil, err
	}
	args := slices.Concat(c.etcd.apiServerArgs, serving, network, []string{
		"--service-cluster-ip-range=" + strings.Join(o.ServiceCIDRs, ","),
		"--client-ca-file=" + c.CAFile(),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--allow-privileged=true",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.ServiceAccountKeyFile(),
		"--service-account-signing-key-file=" + c.ServiceAccountKeyFile(),
		"--requestheader-client-ca-file=" + frontProxy.CertFile,
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--shutdown-watch-termination-grace-period=1s",
	})
	if !o.Audit {
		return args, nil
	}
	policy := filepath.Join(o.Dir, "audit-policy.yaml")
	args = append(args, "--audit-policy-file="+policy, "--audit-log-path="+c.AuditLog(),
		"--audit-log-maxsize=100", "--audit-log-maxbackup=1")
	return args, pki.WriteSecret(policy, []byte(auditPolicy))
}

// networkArgs say how the API server is reached, and how it reaches kubelets.
func (c *ControlPlane) networkArgs() ([]string, error) {
	o := c.options
	if !o.NodeAddress.IsValid() {
		// The API server insists that its own address is of the first range's family.
		advertise := loopback
		if strings.Contains(o.ServiceCIDRs[0], ":") {
			advertise = "::1"
		}
		// Endpoints may not hold a loopback address.
		return []string{"--advertise-address=" + advertise, "--endpoint-reconciler-type=none"}, nil
	}
	const name = "kube-apiserver-kubelet-client"
	client, err := c.ca.Client(name, "system:masters")
	if err != nil {
		return nil, err
	}
	certFile, keyFile, err := client.Write(o.pkiDir(), name)
	return []string{
		"--bind-address=0.0.0.0",
		"--advertise-address=" + o.NodeAddress.String(),
		"--kubelet-client-certificate=" + certFile,
		"--kubelet-client-key=" + keyFile,
		"--kubelet-certificate-authority=" + c.CAFile(),
		"--kubelet-preferred-address-types=InternalIP,Hostname",
	}, err
}
