# local-cluster apply -f examples/cluster-ha.yaml
# Three control-plane instances and simulated workers. Needs no root.
apiVersion: cluster.tropopause.dev/v1alpha2
kind: Cluster
metadata:
  name: ha
spec:
  # With no spec.encryption, a key is generated once and kept.
  bootstrapTokens:
    - token: joiner # The secret half is generated.
      ttl: 1h
      groups: [system:bootstrappers:workers]
  addons:
    dashboard:
      enabled: true
  fileAssets:
    - path: /etc/motd
      template: true
      content: |
        {{ .InstanceGroup.Name }} of {{ .Cluster.Name }}
  # Each hook adds a line to the file "boot" in its instance's root.
  hooks:
    - name: announce
      requires: [kubelet]
      command: [sh, -ec, 'echo "announce $(kubectl get node "$TROPOPAUSE_INSTANCE" -o name)" >>boot']
    - name: prepare
      before: [tune, etcd, kubelet]
      command: [sh, -ec, 'echo "prepare $(cat etc/motd)" >boot']
    - name: tune
      before: [kubelet]
      roles: [Node]
      command: [sh, -ec, 'echo tune >>boot']
    - name: check-api
      requires: [kube-apiserver]
      before: [kubelet]
      roles: [ControlPlane]
      timeout: 2m
      command: [sh, -ec, 'echo "check-api $(kubectl get --raw /livez/ping)" >>boot']
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
spec:
  role: ControlPlane
  count: 3
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: web
spec:
  count: 2
  labels:
    example.com/tier: web
  fileAssets:
    - path: /etc/web/settings.conf
      mode: "0600"
      content: |
        workers = 4
---
apiVersion: cluster.tropopause.dev/v1alpha2
kind: InstanceGroup
metadata:
  name: batch
spec:
  count: 1
  zones: [local-c]
  labels:
    node.kubernetes.io/exclude-from-external-load-balancers: "true"
  taints:
    - {key: example.com/batch, effect: NoSchedule}
  hooks:
    - name: tune # In place of the cluster's.
      command: [sh, -ec, 'echo tune for batch >>boot']
    - name: announce
      disabled: true
