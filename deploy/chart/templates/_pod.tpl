{{/* What the pods of both DaemonSets need to run on a node that has nothing yet. */}}
{{- define "tropopause.bootstrapPod" -}}
priorityClassName: system-node-critical
hostNetwork: true
# The node's resolver: cluster DNS cannot start before the nodes are initialised.
dnsPolicy: Default
enableServiceLinks: false
# Every taint, as for kube-proxy. A new node is uninitialized, not ready and without a
# network, and network plugins add taints of their own that wait for its addresses.
tolerations:
  - operator: Exists
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the scheme. */}}
{{- define "tropopause.probes" -}}
# Without a host, a probe would go to the pod's address once the node has one.
startupProbe:
  httpGet: {host: 127.0.0.1, port: {{ lower . }}, path: /livez, scheme: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {host: 127.0.0.1, port: {{ lower . }}, path: /livez, scheme: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
readinessProbe:
  httpGet: {host: 127.0.0.1, port: {{ lower . }}, path: /readyz, scheme: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
{{- end }}
