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
    implementation: tropopause
  addons:
    dashboard:
      enabled: true
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
spec:
  role: Node
  count: 3
  zones:
    - local-a
    - local-b
    - local-c
  real: false
  namePrefix: node
  firstNumber: 1
