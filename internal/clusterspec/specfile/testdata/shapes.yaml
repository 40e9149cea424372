apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
spec:
  kubernetesVersion: 1.34.3
  apiServer: {extraArgs: [--v=1]}
  coreManager: {implementation: stock, extraArgs: [--v=2]}
  cloudManager: {extraArgs: [--v=3]}
  hooks: [{name: late, command: [echo, late], requires: [kubelet], timeout: 5s}]
  fileAssets: [{path: /etc/motd, content: hello, mode: "0600"}]
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata: {name: cp}
spec: {role: ControlPlane}
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata: {name: real}
spec:
  count: 1
  real: true
  labels: {a: b}
  taints: [{key: c, value: d, effect: NoExecute}]
  images: [a.tar]
  kubelet: {extraArgs: [--v=4]}
