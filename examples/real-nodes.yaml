# sudo local-cluster up --config examples/real-nodes.yaml
# Real kubelets that wait, tainted, for a cloud manager to be installed. See docs/real-nodes.md.
apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
spec:
  nodes:
    real: true
    count: 3
    controlPlane: 1
    # After "make image":
    # images: [../dist/images/cloud-controller-manager.tar, ../dist/images/volume-node-plugin.tar]
  cloudManager:
    implementation: none
