# sudo local-cluster apply -f examples/real-nodes.yaml
# Real kubelets that wait, tainted, for a cloud manager to be installed. See docs/real-nodes.md.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
spec:
  cloudManager:
    implementation: none
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
spec:
  role: ControlPlane
  real: true
  # After "make image":
  # images: [../dist/images/cloud-controller-manager.tar, ../dist/images/volume-node-plugin.tar]
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: node
spec:
  count: 2
  real: true
  # images: [../dist/images/volume-node-plugin.tar]
