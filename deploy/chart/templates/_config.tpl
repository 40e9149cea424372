{{/* Where the cloud config comes from. */}}

{{/*
The namespace, name and key of the user's own Secret as YAML, or nothing. A provider that cannot
do without a config has a customary Secret, which serves if no source is set.
*/}}
{{- define "tropopause.configSecret" -}}
{{- $config := .Values.cloudConfig }}
{{- $customary := include "tropopause.traits" . | fromYaml }}
{{- if not (or $config.contents $config.hostPath) }}
  {{- with $config.secretName | default $customary.secretName }}
namespace: {{ quote $config.secretNamespace }}
name: {{ quote . }}
key: {{ $config.secretKey | default $customary.secretKey | default "cloud.conf" | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* That Secret, if the manager reads it from the API server, and so sees a change sooner than a mount would. */}}
{{- define "tropopause.followedSecret" -}}
{{- if and (include "tropopause.traits" . | fromYaml).reloadsConfig (not .Values.cloudConfig.mountSecret) }}
{{- include "tropopause.configSecret" . }}
{{- end }}
{{- end }}

{{/* The volume source of the cloud config as YAML, or nothing. */}}
{{- define "tropopause.configSource" -}}
{{- $config := .Values.cloudConfig }}
{{- $secret := include "tropopause.configSecret" . | fromYaml }}
{{- if $config.contents -}}
secret:
  secretName: {{ .Values.name }}-cloud-config
{{- else if $config.hostPath -}}
hostPath:
  path: {{ quote $config.hostPath }}
  type: File
{{- else if and $secret (not (include "tropopause.followedSecret" .)) -}}
secret:
  secretName: {{ quote $secret.name }}
  items:
    - key: {{ quote $secret.key }}
      path: cloud.conf
{{- end }}
{{- end }}

{{/* Changes with a mounted cloud config, where Helm can see it, so that the pods roll. */}}
{{- define "tropopause.configChecksum" -}}
{{- $encoded := b64enc .Values.cloudConfig.contents }}
{{- $secret := include "tropopause.configSecret" . | fromYaml }}
{{- if and $secret (not (include "tropopause.followedSecret" .)) }}
  {{- $encoded = lookup "v1" "Secret" "kube-system" $secret.name | dig "data" $secret.key "" }}
{{- end }}
{{- with $encoded }}{{ sha256sum . }}{{ end }}
{{- end }}
