apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: local
spec:
  networking:
    podCIDRs:
      - 10.244.0.0/16
    serviceCIDRs:
      - 10.96.0.0/16
  coreManager:
    implementation: tropopause
  cloudManager:
    implementation: none
  addons:
    dashboard:
      enabled: false
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane-node
spec:
  role: Node
  count: 2
  zones:
    - local-a
    - local-b
    - local-c
  real: true
  namePrefix: node
  firstNumber: 1
  labels:
    node-role.kubernetes.io/control-plane: ""
  taints:
    - key: node-role.kubernetes.io/control-plane
      effect: NoSchedule
  images:
    - ../images/app.tar
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
spec:
  role: Node
  count: 0
  zones:
    - local-a
    - local-b
    - local-c
  real: true
  namePrefix: node
  firstNumber: 3
  images:
    - ../images/app.tar
