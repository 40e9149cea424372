# The core manager, on a control-plane node with kubeadm's layout. Save it as
#
#     /etc/kubernetes/manifests/tropopause-kube-controller-manager.yaml
#
# since the stock manager's file has this one's name. Then choose A or B below.
# Until you do, it exits, and names the loops that would have had no manager.
apiVersion: v1
kind: Pod
metadata:
  name: tropopause-kube-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/name: tropopause
    app.kubernetes.io/component: kube-controller-manager
    app.kubernetes.io/part-of: tropopause
spec:
  priorityClassName: system-node-critical
  priority: 2000001000
  hostNetwork: true
  dnsPolicy: Default
  securityContext:
    # kubeadm's kubeconfig can be read only by its owner.
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: kube-controller-manager
      image: localhost/tropopause/kube-controller-manager:v0.0.0-dev
      imagePullPolicy: IfNotPresent
      args:
        - --kubeconfig=/etc/kubernetes/controller-manager.conf
        - --authentication-kubeconfig=/etc/kubernetes/controller-manager.conf
        - --authorization-kubeconfig=/etc/kubernetes/controller-manager.conf
        - --root-ca-file=/etc/kubernetes/pki/ca.crt
        - --use-service-account-credentials
        - --bind-address=127.0.0.1
        - --secure-port=10267

        # A and B add to this.
        - --controllers=

        # A. Beside the stock manager. First give every stock replica the --controllers
        # that "kube-controller-manager complement" prints for these two flags.
        #A - --controllers=deployment,replicaset
        #A - --leader-elect-resource-name=tropopause

        # B. In its place, under its lease, with every loop that kubeadm has it run.
        #B - --controllers=*,bootstrapsigner,tokencleaner
        #B - --cluster-signing-cert-file=/etc/kubernetes/pki/ca.crt
        #B - --cluster-signing-key-file=/etc/kubernetes/pki/ca.key
        #B - --service-account-private-key-file=/etc/kubernetes/pki/sa.key

        # With either, copy the stock manager's flags for the loops that move, such as
        # --allocate-node-cidrs, --cluster-cidr and --service-cluster-ip-range.
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 10267, path: /livez, scheme: HTTPS}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 90
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 10267, path: /livez, scheme: HTTPS}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 3
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 10267, path: /readyz, scheme: HTTPS}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 3
      resources:
        requests: {cpu: 200m, memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/controller-manager.conf, readOnly: true}
        - {name: ca, mountPath: /etc/kubernetes/pki/ca.crt, readOnly: true}
        #B - {name: ca-key, mountPath: /etc/kubernetes/pki/ca.key, readOnly: true}
        #B - {name: sa-key, mountPath: /etc/kubernetes/pki/sa.key, readOnly: true}
  volumes:
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/controller-manager.conf, type: File}
    - name: ca
      hostPath: {path: /etc/kubernetes/pki/ca.crt, type: File}
    #B - {name: ca-key, hostPath: {path: /etc/kubernetes/pki/ca.key, type: File}}
    #B - {name: sa-key, hostPath: {path: /etc/kubernetes/pki/sa.key, type: File}}
