{{- define "tropopause.manager" -}}
{{ .Values.name }}-cloud-controller-manager
{{- end }}

{{- define "tropopause.nodePlugin" -}}
{{ .Values.name }}-volume-node-plugin
{{- end }}

{{- define "tropopause.driver" -}}
{{ get (dict "aws" "ebs.tropopause.dev" "local" "local.tropopause.dev") .Values.provider }}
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
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- end }}
