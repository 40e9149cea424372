apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
metadata:
  name: Old_One
spec:
  nodes:
    count: 5
    zones: [east, west]
    controlPlane: 1
  networking:
    podCIDRs: [10.200.0.0/16, "fd00:244::/56"]
    serviceCIDRs: [10.100.0.0/20, "fd00:96::/112"]
  apiServer:
    port: 7443
  coreManager:
    implementation: stock
    extraArgs: [--v=2]
  cloudManager:
    extraArgs: [--v=4, --dashboard-port=9443]
