{{- $component := list . "cloud-controller-manager" }}
{{- $manager := include "tropopause.manager" . }}
{{- $selectable := merge (include "tropopause.labels" $component | fromYaml) (.Values.monitoring.labels | default dict) }}

{{- if include "tropopause.exposesMetrics" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $manager }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one to look at.
  publishNotReadyAddresses: true
  selector:
    {{- include "tropopause.selector" $component | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.port }}, targetPort: https}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
{{- /* The manager's certificate is self-signed, so the token that Prometheus shows it is good for nothing else. */}}
{{- $reader := printf "%s-metrics-reader" .Values.name }}
{{- $rule := dict "nonResourceURLs" (list "/metrics" "/metrics/slis") "verbs" (list "get") }}
{{- include "tropopause.account" (dict "root" $ "account" $reader) }}
{{- include "tropopause.grant" (dict "root" $ "account" $reader "kind" "ClusterRole" "rules" (list $rule)) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $reader }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $manager }}
  namespace: kube-system
  labels:
    {{- toYaml $selectable | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tropopause.selector" $component | nindent 6 }}
  endpoints:
    {{- range $rule.nonResourceURLs }}
    - port: https
      path: {{ . }}
      scheme: https
      # Often enough to see a failed liveness check before the restart.
      interval: 15s
      authorization:
        credentials: {name: {{ $reader }}, key: token}
      tlsConfig: {insecureSkipVerify: true}
      relabelings:
        - {action: replace, sourceLabels: [__metrics_path__], targetLabel: metrics_path}
    {{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $manager }}
  namespace: kube-system
  labels:
    {{- toYaml $selectable | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "tropopause-cloud-controller-manager" $manager | fromYaml | toYaml | nindent 2 }}
{{- end }}
