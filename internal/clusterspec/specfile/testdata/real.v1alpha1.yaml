apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
spec:
  nodes:
    real: true
    count: 2
    controlPlane: 2
    images: [../images/app.tar]
  cloudManager:
    implementation: none
