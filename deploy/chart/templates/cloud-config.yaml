{{- with .Values.cloudConfig.contents -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Values.name }}-cloud-config
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" (list $ "cloud-controller-manager") | nindent 4 }}
data:
  cloud.conf: {{ b64enc . | quote }}
{{- end }}
