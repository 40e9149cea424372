# sudo local-cluster apply -f examples/cluster-real.yaml
# Real kubelets and containers, with both managers. The control plane's Node is simulated, to save memory.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: real
spec:
  bootstrapTokens:
    - token: worker # The secret half is generated.
  # Each hook runs on its node, and adds a line to /run/boot there.
  hooks:
    - name: announce
      requires: [kubelet]
      roles: [Node]
      command: [sh, -ec, 'echo "announce $(kubectl get node "$(uname -n)" -o name)" >>/run/boot']
    - name: list-images
      requires: [containerd]
      before: [kubelet]
      roles: [Node]
      command: [sh, -ec, 'echo "list-images $(ctr -n k8s.io images ls -q | grep -c ^localhost/)" >>/run/boot']
    - name: prepare
      before: [containerd]
      roles: [Node]
      command: [sh, -ec, 'echo "prepare $(cat /etc/site/index.html)" >/run/boot']
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
spec:
  role: ControlPlane
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: worker
spec:
  real: true
  count: 2
  zones: [local-a] # One zone, so that a disk can follow its pod.
  kubelet:
    bootstrapToken: worker # The core manager signs each kubelet's certificate.
  fileAssets:
    - path: /etc/site/index.html
      template: true
      content: |
        Hello from {{ .Cluster.Name }}
