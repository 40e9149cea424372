# local-cluster apply -f cluster.yaml
# Simulated nodes that wait, tainted, for your manager.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
spec:
  cloudManager:
    implementation: none
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
