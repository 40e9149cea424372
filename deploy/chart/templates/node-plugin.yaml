{{- if .Values.volumes.enabled }}
{{- $component := list . "volume-node-plugin" }}
{{- $plugin := .Values.volumes.nodePlugin }}
{{- $kubeletDir := clean $plugin.kubeletDir -}}
# It has no rights, and its pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tropopause.nodePlugin" . }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "tropopause.nodePlugin" . }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tropopause.selector" $component | nindent 6 }}
  # No surge: the new pod needs the old one's port and sockets.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "tropopause.labels" $component | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tropopause.nodePlugin" . }}
      automountServiceAccountToken: false
      {{- include "tropopause.bootstrapPod" . | nindent 6 }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($plugin.nodeSelector | default dict) | toYaml | nindent 8 }}
      containers:
        - name: volume-node-plugin
          {{- include "tropopause.image" $component | nindent 10 }}
          args:
            - --driver={{ include "tropopause.driver" . }}
            - --node-name=$(NODE_NAME)
            - {{ printf "--kubelet-dir=%s" $kubeletDir | quote }}
            - --health-address=127.0.0.1:{{ int $plugin.port }}
            {{- with int $plugin.maxVolumes }}
            - --max-volumes={{ . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: {{ int $plugin.port }}, hostPort: {{ int $plugin.port }}}
          {{- include "tropopause.probes" "HTTP" | nindent 10 }}
          {{- with $plugin.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # Only a privileged container may propagate its mounts to the host.
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # The default path would make a file in the host's /dev.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The mounts are the host's, and so outlive this pod.
            - {name: kubelet, mountPath: {{ quote $kubeletDir }}, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            # For mount's own records.
            - {name: run, mountPath: /run}
      volumes:
        - name: kubelet
          hostPath: {path: {{ quote $kubeletDir }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: run
          emptyDir: {}
{{- end }}
