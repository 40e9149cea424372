{{/* A ServiceAccount. Takes root, account, and optionally annotations. */}}
{{- define "tropopause.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .account }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" (list .root "cloud-controller-manager") | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* A role and its binding to one account. Takes root, account, kind, rules, and optionally a namespace. */}}
{{- define "tropopause.grant" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ include "tropopause.grantMetadata" . }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "tropopause.grantMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: tropopause:{{ .account }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: kube-system
{{- end }}

{{- define "tropopause.grantMetadata" -}}
metadata:
  name: tropopause:{{ .account }}
  {{- if eq .kind "Role" }}
  namespace: {{ with .namespace }}{{ quote . }}{{ else }}kube-system{{ end }}
  {{- end }}
  labels:
    {{- include "tropopause.labels" (list .root "cloud-controller-manager") | nindent 4 }}
{{- end }}
