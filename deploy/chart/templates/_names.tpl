{{- define "tropopause.manager" -}}
{{ .Values.name }}-cloud-controller-manager
{{- end }}

{{- define "tropopause.nodePlugin" -}}
{{ .Values.name }}-volume-node-plugin
{{- end }}

{{- define "tropopause.provider" -}}
{{- $providers := .Files.Get "files/providers.yaml" | fromYaml | keys | sortAlpha }}
{{- include "tropopause.oneOf" (dict "field" "provider" "value" .Values.provider "choices" $providers) }}
{{- end }}

{{/* The provider's entry in files/providers.yaml. */}}
{{- define "tropopause.traits" -}}
{{ get (.Files.Get "files/providers.yaml" | fromYaml) (include "tropopause.provider" .) | toYaml }}
{{- end }}

{{- define "tropopause.driver" -}}
{{ (include "tropopause.traits" . | fromYaml).driver }}
{{- end }}

{{/*
The next three take (list $ COMPONENT). A DaemonSet's selector cannot be changed,
so neither can these labels.
*/}}
{{- define "tropopause.selector" -}}
app.kubernetes.io/name: tropopause
app.kubernetes.io/instance: {{ (first .).Values.name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tropopause.labels" -}}
{{ include "tropopause.selector" . }}
app.kubernetes.io/part-of: tropopause
{{- end }}

{{- define "tropopause.image" -}}
{{- $ := first . -}}
image: {{ printf "%s/%s:%s" (trimSuffix "/" $.Values.image.registry) (last .) ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ include "tropopause.oneOf" (dict "field" "image.pullPolicy" "value" $.Values.image.pullPolicy "choices" (list "Always" "IfNotPresent" "Never")) }}
{{- end }}
