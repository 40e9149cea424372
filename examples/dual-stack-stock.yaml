# The cloud manager beside Kubernetes' own kube-controller-manager, with IPv4 and IPv6.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: dual-stack
spec:
  networking:
    podCIDRs: [10.244.0.0/16, "fd00:244::/56"]
    serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]
  coreManager:
    implementation: stock
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
