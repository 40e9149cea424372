apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: Old_One
spec:
  networking:
    podCIDRs:
      - 10.200.0.0/16
      - fd00:244::/56
    serviceCIDRs:
      - 10.100.0.0/20
      - fd00:96::/112
  apiServer:
    port: 7443
  coreManager:
    implementation: stock
    extraArgs:
      - --v=2
  cloudManager:
    implementation: tropopause
    extraArgs:
      - --v=4
  addons:
    dashboard:
      enabled: true
      port: 9443
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane-node
spec:
  role: Node
  count: 1
  zones:
    - east
    - west
  real: false
  namePrefix: node
  firstNumber: 1
  labels:
    node-role.kubernetes.io/control-plane: ""
  taints:
    - key: node-role.kubernetes.io/control-plane
      effect: NoSchedule
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
spec:
  role: Node
  count: 4
  zones:
    - east
    - west
  real: false
  namePrefix: node
  firstNumber: 2
