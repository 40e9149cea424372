# local-cluster up --config examples/cluster.yaml
# Every value here is the default. See docs/local-cluster.md for the limits.
apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
metadata:
  name: local
spec:
  nodes:
    count: 3
    zones: [local-a, local-b, local-c]
    real: false # Real nodes need root.
    controlPlane: 0
    images: []
  networking:
    podCIDRs: [10.244.0.0/16]
    serviceCIDRs: [10.96.0.0/16]
  apiServer:
    port: 0 # Any free port.
  coreManager:
    implementation: tropopause # Or stock, or none.
    extraArgs: []
  cloudManager:
    implementation: tropopause # Or none.
    extraArgs: []
