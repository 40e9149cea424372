# local-cluster apply -f examples/cluster.yaml
# Every value here is the default. See docs/cluster-spec.md for the other fields and the limits.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: local
spec:
  networking:
    podCIDRs: [10.244.0.0/16]
    serviceCIDRs: [10.96.0.0/16]
  apiServer:
    port: 0 # Any free port.
  coreManager:
    implementation: tropopause # Or stock, or none.
  cloudManager:
    implementation: tropopause # Or none.
  addons:
    dashboard:
      enabled: false
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node # Its instances are node-1, node-2 and so on.
spec:
  role: Node
  count: 3
  zones: [local-a, local-b, local-c]
  real: false # Real nodes need root.
