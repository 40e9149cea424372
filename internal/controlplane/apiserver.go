package controlplane

import (
	"context"
	"fmt"
	"net"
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

// Server describes one API server.
type Server struct {
	Path string
	// Args come last, and so override the built-in flags.
	Args   []string
	Etcd   *Etcd
	LogDir string
	port   int
}

// APIServer is one that is running.
type APIServer struct {
	*process.Process
	port    int
	retired func()
}

// StartAPIServer returns once the server is ready, and the balancer sends it clients.
func (c *ControlPlane) StartAPIServer(ctx context.Context, s Server) (*APIServer, error) {
	args := append(slices.Clone(c.sharedArgs), "--etcd-servers="+s.Etcd.URL())
	if c.options.Audit {
		args = append(args, "--audit-log-path="+filepath.Join(s.LogDir, "audit.log"))
	}
	child, port, err := process.Serve(ctx, process.Server{
		Port: s.port,
		Command: func(port int) process.Command {
			return process.Command{
				Name:  "kube-apiserver",
				Path:  s.Path,
				Args:  slices.Concat(args, []string{"--secure-port=" + strconv.Itoa(port)}, s.Args),
				Log:   filepath.Join(s.LogDir, "kube-apiserver.log"),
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
	if err != nil {
		return nil, err
	}
	server := &APIServer{Process: child, port: port, retired: func() {}}
	if c.balancer != nil {
		server.retired = c.balancer.add(port)
	}
	return server, nil
}

// URL reaches this server, and no other.
func (s *APIServer) URL() string {
	return "https://" + net.JoinHostPort(loopback, strconv.Itoa(s.port))
}

// Close takes the server off the balancer, and stops it. It may be called again.
func (s *APIServer) Close() error {
	s.retired()
	return s.Stop()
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
	args := slices.Concat(c.etcd.clientArgs, serving, network, []string{
		"--service-cluster-ip-range=" + strings.Join(o.ServiceCIDRs, ","),
		"--client-ca-file=" + c.CAFile(),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--allow-privileged=true",
		// Endpoints may not hold a loopback address. PublishEndpoints names the balancer instead.
		"--endpoint-reconciler-type=none",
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
	args = append(args, "--audit-policy-file="+policy, "--audit-log-maxsize=100", "--audit-log-maxbackup=1")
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
		return []string{"--advertise-address=" + advertise}, nil
	}
	// No API server trusts this authority, so the certificate opens kubelets and nothing else.
	ca, err := pki.OpenAuthority(o.pkiDir(), kubeletClientAuthority)
	if err != nil {
		return nil, err
	}
	client, err := ca.Client(kubeletClient)
	if err != nil {
		return nil, err
	}
	certFile, keyFile, err := client.Write(o.pkiDir(), kubeletClient)
	return []string{
		"--advertise-address=" + o.NodeAddress.String(),
		"--kubelet-client-certificate=" + certFile,
		"--kubelet-client-key=" + keyFile,
		"--kubelet-certificate-authority=" + c.CAFile(),
		"--kubelet-preferred-address-types=InternalIP,Hostname",
	}, err
}
