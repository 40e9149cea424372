package realnode

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/customise"
)

// Paths on the node.
const (
	containerdSocket = "/run/containerd/containerd.sock"
	containerdConfig = runDir + "/containerd.toml"
	cniTemplate      = runDir + "/cni.template"
	kubeletConfig    = runDir + "/kubelet.yaml"
	kubeProxyConfig  = runDir + "/kube-proxy.yaml"
	staticPodDir     = kubernetesDir + "/manifests"
)

// podNetwork has no overlay and no masquerading, so that only the cloud's routes
// join the nodes' pods. containerd fills in the range. Leases end with the pods,
// when the node stops.
const podNetwork = `{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipMasq": false,
    "ipam": {
      "type": "host-local",
      "dataDir": "/run/cni/leases",
      "ranges": [[{"subnet": "{{.PodCIDR}}"}]],
      "routes": [{"dst": "0.0.0.0/0"}]
    }
  }]
}
`

func kubernetesFile(name string) string { return filepath.Join(kubernetesDir, name) }

func (m machine) writeFiles() error {
	f := &mounter{}
	f.mkdir(staticPodDir, 0o755)
	// The node plugin may start before the kubelet.
	f.mkdir("/var/lib/kubelet", 0o750)
	for name, data := range m.Files {
		f.write(kubernetesFile(name), data, 0o600)
	}
	for path, text := range m.configuration() {
		f.write(path, []byte(text), 0o644)
	}
	for _, dir := range clusterspec.RealNodeFolders() {
		f.do("customise "+dir, func() error { return customise.WriteFiles(m.Assets, dir, dir) })
	}
	return f.err
}

// configuration returns the files that hold no secret, by path.
func (c Config) configuration() map[string]string {
	return map[string]string{
		"/etc/hostname":          c.Name + "\n",
		"/etc/hosts":             fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", c.Address, c.Name),
		"/etc/resolv.conf":       "",
		"/etc/machine-id":        fmt.Sprintf("%.16x\n", sha256.Sum256([]byte(c.Cloud.InstanceID))),
		cloudDir + "/cloud.yaml": fmt.Sprintf("socket: %s\ntokenFile: %s\nclusterID: %q\n", cloudSocket, cloudToken, c.Cloud.ClusterID),
		cniTemplate:              podNetwork,
		containerdConfig:         c.containerd(),
		kubeletConfig:            c.kubelet(),
		kubeProxyConfig:          c.kubeProxy(),
	}
}

func (c Config) containerd() string {
	return fmt.Sprintf(`version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
# A profile would be loaded into the host's kernel.
disable_apparmor = true
# Or else a host that is out of memory kills its own programs before a critical
# pod, and without CAP_SYS_RESOURCE no pod starts.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q
conf_template = %q
`, PauseImage, c.Programs.CNIDir, cniTemplate)
}

func (c Config) kubelet() string {
	// They are only text.
	taints, _ := json.Marshal(c.Taints)
	return fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
staticPodPath: %s
fileCheckFrequency: 5s
volumePluginDir: /var/lib/kubelet/volumeplugins
resolvConf: ""
authentication: {anonymous: {enabled: false}, webhook: {enabled: true}, x509: {clientCAFile: %s}}
authorization: {mode: Webhook}
readOnlyPort: 0
tlsCertFile: %s
tlsPrivateKeyFile: %s
# The lease is renewed every 5 seconds.
nodeLeaseDurationSeconds: 20
nodeStatusUpdateFrequency: 5s
nodeStatusReportFrequency: 5m
# The kernel, the memory and the disk are the host's.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
enforceNodeAllocatable: []
evictionHard: {memory.available: 100Mi}
# An imported image cannot be pulled again.
imageGCHighThresholdPercent: 100
registerWithTaints: %s
`, containerdSocket, staticPodDir, kubernetesFile(KubeletClientCAs), kubernetesFile(KubeletCert), kubernetesFile(KubeletKey), taints)
}

func (c Config) kubeProxy() string {
	return fmt.Sprintf(`apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: %s}
mode: iptables
clusterCIDR: %s
# The Node has no address until a cloud manager gives it one.
bindAddress: %s
oomScoreAdj: 0
# The size of the connection table is the host's.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`, kubernetesFile(KubeProxyKubeconfig), c.PodCIDR, c.Address)
}
