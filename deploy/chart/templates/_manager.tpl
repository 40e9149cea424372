{{/* The names of the loops that run, with commas between. */}}
{{- define "tropopause.controllers" -}}
{{- $declared := (.Files.Get "files/controllers.yaml" | fromYaml).controllers }}
{{- $names := dict }}
{{- $runs := dict }}
{{- range $declared }}
  {{- $name := .name }}
  {{- $_ := set $runs $name .onByDefault }}
  {{- range append .aliases $name }}{{ $_ := set $names . $name }}{{ end }}
{{- end }}
{{- $_ := set $runs "cloud-volume-controller" .Values.volumes.enabled }}
{{- $_ := set $runs "cloud-node-ipam-controller" .Values.allocateNodeCIDRs }}
{{- $switches := dict "cloud-volume-controller" "volumes.enabled" "cloud-node-ipam-controller" "allocateNodeCIDRs" }}
{{- /* The list starts from the default loops, so the flag's * adds nothing. */}}
{{- range without (.Values.controllers | default list) "*" }}
  {{- $name := get $names (trimPrefix "-" . | lower) }}
  {{- if not $name }}
    {{- fail (printf "controllers: %q is no loop: use one of %s" . (keys $runs | sortAlpha | join ", ")) }}
  {{- else if hasKey $switches $name }}
    {{- fail (printf "controllers: leave out %q, and set %s" . (get $switches $name)) }}
  {{- end }}
  {{- $_ := set $runs $name (not (hasPrefix "-" .)) }}
{{- end }}
{{- $chosen := list }}
{{- range $declared }}{{ if get $runs .name }}{{ $chosen = append $chosen .name }}{{ end }}{{ end }}
{{- join "," $chosen | required "controllers turns every loop off: leave one on" }}
{{- end }}

{{/*
The API server's host and port as YAML, or nothing for the kubernetes Service.
cluster-info has the address by which nodes join, which outlasts any one server.
The Service's endpoints do not, so they are not used.
*/}}
{{- define "tropopause.apiServer" -}}
{{- if .Values.apiServer.host }}
host: {{ trimAll "[]" .Values.apiServer.host | quote }}
port: {{ int .Values.apiServer.port | quote }}
{{- else }}
  {{- $clusters := (lookup "v1" "ConfigMap" "kube-public" "cluster-info" | dig "data" "kubeconfig" "" | fromYaml).clusters }}
  {{- $server := "" }}
  {{- if and (kindIs "slice" $clusters) (eq (len $clusters) 1) (kindIs "map" (first $clusters)) (kindIs "map" (first $clusters).cluster) }}
    {{- $server = toString (first $clusters).cluster.server }}
  {{- end }}
  {{- $form := `^https://(?:\[([0-9A-Fa-f:.]+)\]|([-A-Za-z0-9.]+))(?::([0-9]+))?/?$` }}
  {{- if regexMatch $form $server }}
host: {{ regexReplaceAll $form $server "${1}${2}" | quote }}
port: {{ regexReplaceAll $form $server "${3}" | default "443" | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "tropopause.routes" -}}
{{- if and .Values.clusterCIDR (ne (toString .Values.configureCloudRoutes) "false") }}true{{ end }}
{{- end }}

{{- define "tropopause.exposesMetrics" -}}
{{- if or .Values.monitoring.service .Values.monitoring.serviceMonitor }}true{{ end }}
{{- end }}
