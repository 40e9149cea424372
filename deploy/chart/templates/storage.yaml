{{- if .Values.volumes.enabled }}
{{- $component := list . "volume-node-plugin" }}
{{- $driver := include "tropopause.driver" . }}
{{- $class := .Values.volumes.storageClass -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ $driver }}
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  # Every volume is a disk with a filesystem of its own, so fsGroup always applies.
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- if $class.create }}
{{- $reclaimPolicy := include "tropopause.oneOf" (dict "field" "volumes.storageClass.reclaimPolicy" "value" $class.reclaimPolicy "choices" (list "Delete" "Retain")) }}
{{- $parameters := dict }}
{{- range $key, $value := $class.parameters }}
  {{- $_ := set $parameters $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- /* The API server would refuse this too, but only half way through the upgrade. */}}
{{- if .Release.IsUpgrade }}
  {{- with lookup "storage.k8s.io/v1" "StorageClass" "" .Values.name }}
    {{- if ne (list .provisioner .reclaimPolicy (.parameters | default dict) | toJson) (list $driver $reclaimPolicy $parameters | toJson) }}
      {{- fail (printf "volumes.storageClass: a StorageClass cannot change its provisioner, parameters or reclaimPolicy: run 'kubectl delete storageclass %s', which leaves its volumes alone, and upgrade again" $.Values.name) }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .Values.name }}
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: {{ $driver }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: {{ $reclaimPolicy }}
{{- with $parameters }}
parameters:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
