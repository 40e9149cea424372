{{/* The checks of the values that only azure has. */}}
{{- define "tropopause.checkAzure" -}}
{{- $identity := .Values.azure.workloadIdentity }}
{{- if ne (include "tropopause.provider" .) "azure" }}
  {{- if .Values.allocateNodeCIDRs }}
    {{- fail "allocateNodeCIDRs is only for provider=azure: give the core manager --allocate-node-cidrs" }}
  {{- else if $identity.enabled }}
    {{- fail "azure.workloadIdentity is only for provider=azure: leave it out" }}
  {{- end }}
{{- else }}
  {{- include "tropopause.checkClusterName" . }}
{{- end }}
{{- if and .Values.allocateNodeCIDRs (not .Values.clusterCIDR) }}
  {{- fail "clusterCIDR is required with allocateNodeCIDRs: give the pod range, such as 10.244.0.0/16" }}
{{- end }}
{{- if and $identity.clientID (not $identity.enabled) }}
  {{- fail "azure.workloadIdentity.clientID has no effect alone: set azure.workloadIdentity.enabled=true" }}
{{- end }}
{{- end }}

{{/*
Under another name the manager would not find the balancers, and every Service would get a new
address. So any Azure manager in the cluster, the official one or ours, must have the same.
*/}}
{{- define "tropopause.checkClusterName" -}}
{{- $wanted := .Values.clusterName | default "kubernetes" }}
{{- range $kind, $version := dict "DaemonSet" "apps/v1" "Deployment" "apps/v1" "Pod" "v1" }}
  {{- range $running := (lookup $version $kind "kube-system" "").items }}
    {{- range (dig "template" "spec" .spec .spec).containers }}
      {{- $line := concat (.command | default list) (.args | default list) | join " " }}
      {{- if or (regexMatch `(?i)--cloud[-_]provider[= ]azure\b` $line) (contains "azure-cloud-controller-manager" .image) }}
        {{- $flag := regexFindAll `--cluster[-_]name[= ]\S+` $line -1 | last | default "--cluster-name=kubernetes" }}
        {{- $name := substr (len "--cluster-name=") -1 $flag | trimAll `"'` }}
        {{- /* The value of a variable cannot be seen from here. */}}
        {{- if and (ne $name $wanted) (not (contains "$" $name)) }}
          {{- fail (printf "clusterName: the %s kube-system/%s calls the cluster %q, and under the name %q every load balancer would be made anew: set clusterName=%s" $kind $running.metadata.name $name $wanted $name) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
