# The manager, on every control-plane node. Its accounts and roles are the output of
#   cloud-controller-manager rbac --cloud-provider=nimbus --service-account-prefix=nimbus-
# and its configuration is the key cloud.yaml of the Secret kube-system/nimbus-cloud-config.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nimbus-cloud-controller-manager
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nimbus-cloud-controller-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nimbus-cloud-controller-manager}
    spec:
      serviceAccountName: nimbus-cloud-controller-manager
      priorityClassName: system-node-critical
      # It starts before any Node is initialised: with every taint, no pod network and no cluster DNS.
      tolerations: [{operator: Exists}]
      hostNetwork: true
      dnsPolicy: Default
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cloud-controller-manager
          image: localhost/nimbus/cloud-controller-manager:v0.1.0
          args:
            - --cloud-provider=nimbus
            - --cloud-config=/etc/nimbus/cloud.yaml
            - --use-service-account-credentials
            - --service-account-prefix=nimbus-
            - --bind-address=127.0.0.1
          # The kubernetes Service needs a proxy, which may itself wait for an initialised Node.
          # If so, set KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT here.
          env: []
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 10258, path: /livez, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 10258, path: /livez, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 10258, path: /readyz, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # kubectl logs cannot reach a Node that has no address, but kubectl describe shows this.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{name: config, mountPath: /etc/nimbus, readOnly: true}]
      volumes: [{name: config, secret: {secretName: nimbus-cloud-config}}]
