{{- /* The same accounts and rights as "cloud-controller-manager rbac" prints for the pod's flags. */}}
{{- $declared := .Files.Get "files/controllers.yaml" | fromYaml }}
{{- $chosen := include "tropopause.controllers" . | splitList "," }}
{{- $manager := include "tropopause.manager" . }}
{{- $processRules := $declared.processRules }}
{{- $accounts := list }}

{{- range $declared.controllers }}
  {{- if has .name $chosen }}
    {{- $account := printf "%s-%s" $.Values.name .name }}
    {{- $accounts = append $accounts $account }}
    {{- $processRules = concat $processRules .processRules | uniq }}
    {{- include "tropopause.account" (dict "root" $ "account" $account) }}
    {{- include "tropopause.grant" (dict "root" $ "account" $account "kind" "ClusterRole" "rules" .rules) }}
  {{- end }}
{{- end }}

{{- if .Values.dashboard.enabled }}
  {{- $account := printf "%s-%s" .Values.name $declared.dashboard.account }}
  {{- $accounts = append $accounts $account }}
  {{- include "tropopause.account" (dict "root" $ "account" $account) }}
  {{- include "tropopause.grant" (dict "root" $ "account" $account "kind" "ClusterRole" "rules" $declared.dashboard.rules) }}
{{- end }}

{{- /* These rules name the objects that the process may use. */}}
{{- $namespaceRules := list }}
{{- range $declared.namespaceRules }}
  {{- if and .resourceNames (has "leases" .resources) }}
    {{- $_ := set . "resourceNames" (list $.Values.leaseName) }}
  {{- else if has "serviceaccounts/token" .resources }}
    {{- $_ := set . "resourceNames" (sortAlpha $accounts) }}
  {{- end }}
  {{- $namespaceRules = append $namespaceRules . }}
{{- end }}
{{- with include "tropopause.followedSecret" . | fromYaml }}
  {{- $rules := list
    (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "get" "list" "watch"))
    (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create"))
  }}
  {{- if eq .namespace "kube-system" }}
    {{- $namespaceRules = concat $namespaceRules $rules }}
  {{- else }}
    {{- include "tropopause.grant" (dict "root" $ "account" $manager "kind" "Role" "namespace" .namespace "rules" $rules) }}
  {{- end }}
{{- end }}

{{- include "tropopause.account" (dict "root" $ "account" $manager "annotations" .Values.serviceAccountAnnotations) }}
{{- include "tropopause.grant" (dict "root" $ "account" $manager "kind" "ClusterRole" "rules" $processRules) }}
{{- include "tropopause.grant" (dict "root" $ "account" $manager "kind" "Role" "rules" $namespaceRules) }}
