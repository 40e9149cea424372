{{/* What values.schema.json cannot check, or cannot explain. */}}
{{- define "tropopause.check" -}}
{{- if not .Values.provider }}
  {{- fail "provider is required: add --set provider=aws or provider=azure, or provider=local on a local-cluster" }}
{{- end }}

{{- /* Refusing an upgrade would only keep the older release running on that cluster. */}}
{{- if and (include "tropopause.untested" .) .Release.IsInstall (not .Values.allowUntestedKubernetes) }}
  {{- fail (printf "%s: use a newer chart, or add --set allowUntestedKubernetes=true" (include "tropopause.untested" .)) }}
{{- end }}

{{- if and .Values.configureCloudRoutes (not .Values.clusterCIDR) }}
  {{- fail "clusterCIDR is required with configureCloudRoutes: give the pod range, such as 10.244.0.0/16" }}
{{- end }}

{{- if not (regexMatch `^([-A-Za-z0-9.]*|\[?[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*\]?)$` .Values.apiServer.host) }}
  {{- fail "apiServer.host must be only a name or an IP address: leave out https://, and put the port in apiServer.port" }}
{{- end }}

{{- if and .Values.volumes.enabled (eq (int .Values.port) (int .Values.volumes.nodePlugin.port)) }}
  {{- fail "port and volumes.nodePlugin.port are equal: change one, since both pods use the host's network" }}
{{- end }}

{{- if .Values.dashboard.enabled }}
  {{- if eq (int .Values.dashboard.port) (int .Values.port) }}
    {{- fail "dashboard.port and port are equal: change one" }}
  {{- else if and .Values.volumes.enabled (eq (int .Values.dashboard.port) (int .Values.volumes.nodePlugin.port)) }}
    {{- fail "dashboard.port and volumes.nodePlugin.port are equal: change one, since both pods use the host's network" }}
  {{- end }}
{{- end }}

{{- include "tropopause.checkAzure" . }}
{{- include "tropopause.checkCloudConfig" . }}
{{- include "tropopause.checkExtraArgs" . }}
{{- include "tropopause.checkExtraEnv" . }}
{{- include "tropopause.checkLease" . }}
{{- end }}

{{/* The choice that a value spells, in any letter case, which a schema's enum would refuse. Takes field, value and choices. */}}
{{- define "tropopause.oneOf" -}}
{{- $chosen := "" }}
{{- range .choices }}{{ if eq (lower .) (lower $.value) }}{{ $chosen = . }}{{ end }}{{ end }}
{{- required (printf "%s: %q is not one of %s" .field .value (join ", " .choices)) $chosen }}
{{- end }}

{{/* Says so if the cluster is newer than any that the tests run on. */}}
{{- define "tropopause.untested" -}}
{{- if semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version -}}
Kubernetes {{ .Capabilities.KubeVersion.Version }} is newer than the versions that this chart supports, 1.31 to 1.34
{{- end }}
{{- end }}

{{- define "tropopause.checkCloudConfig" -}}
{{- $config := .Values.cloudConfig }}
{{- if gt (list $config.contents $config.secretName $config.hostPath | compact | len) 1 }}
  {{- fail "cloudConfig has several sources: set only one of contents, secretName and hostPath" }}
{{- end }}
{{- if gt (len $config.contents) 1048576 }}
  {{- fail "cloudConfig.contents is over 1 MiB: check that it is the provider's configuration file" }}
{{- end }}
{{- /* UTF-16 would install, but Helm stores values as JSON, so the next upgrade would garble it. */}}
{{- if contains "\x00" $config.contents }}
  {{- fail "cloudConfig.contents is not UTF-8, so Helm cannot store it: save the file as UTF-8, or use cloudConfig.secretName" }}
{{- end }}
{{- if and $config.readAsRoot (not $config.hostPath) }}
  {{- fail "cloudConfig.readAsRoot is only for cloudConfig.hostPath: leave it out" }}
{{- end }}
{{- if and (ne $config.secretNamespace "kube-system") (not (include "tropopause.followedSecret" .)) }}
  {{- fail "cloudConfig.secretNamespace is only for a Secret that azure follows: leave it out, and put a Secret to be mounted in kube-system" }}
{{- end }}
{{- /* A Secret that does not exist may be on its way, and the pods wait for it. */}}
{{- with $secret := include "tropopause.configSecret" . | fromYaml }}
  {{- with lookup "v1" "Secret" $secret.namespace $secret.name }}
    {{- if not (hasKey (.data | default dict) $secret.key) }}
      {{- fail (printf "cloudConfig.secretKey: the Secret %s/%s has no key %q: use one of %v" $secret.namespace $secret.name $secret.key (.data | default dict | keys | sortAlpha)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The roles, the probes and the mounts depend on these flags. A message repeats no value, which may be a secret. */}}
{{- define "tropopause.checkExtraArgs" -}}
{{- $owned := dict
  "bind-address" "set monitoring.service"
  "cloud-config" "set cloudConfig"
  "cloud-config-key" "set cloudConfig.secretKey"
  "cloud-config-secret-name" "set cloudConfig.secretName"
  "cloud-config-secret-namespace" "set cloudConfig.secretNamespace"
  "cloud-provider" "set provider"
  "cluster-cidr" "set clusterCIDR"
  "configure-cloud-routes" "set configureCloudRoutes"
  "controllers" "set controllers"
  "dashboard-allow-anonymous" "set dashboard.allowAnonymous"
  "dashboard-bind-address" "leave it out, since the dashboard's Service needs the node's address"
  "dashboard-port" "set dashboard.enabled and dashboard.port"
  "enable-leader-migration" "leave it out, since no supported Kubernetes has cloud loops to migrate"
  "leader-elect" "leave it out, since every replica would act without it"
  "leader-elect-resource-name" "set leaseName"
  "leader-elect-resource-namespace" "leave it out, since the lease is in kube-system"
  "master" "set apiServer.host"
  "secure-port" "set port"
  "service-account-namespace" "leave it out, since the accounts are in kube-system"
  "service-account-prefix" "set name"
  "use-service-account-credentials" "leave it out, since each loop has an account"
}}
{{- if eq (include "tropopause.provider" .) "azure" }}
  {{- $_ := set $owned "allocate-node-cidrs" "set allocateNodeCIDRs" }}
  {{- $_ := set $owned "enable-dynamic-reloading" "leave it out, since it is always on" }}
{{- end }}
{{- if or .Values.clusterName (eq (include "tropopause.provider" .) "azure") }}
  {{- $_ := set $owned "cluster-name" "set clusterName" }}
{{- end }}
{{- $given := list }}
{{- range $i, $arg := .Values.extraArgs }}
  {{- if not (regexMatch `^(--[A-Za-z][-_A-Za-z0-9]*|-v)(=|$)` $arg) }}
    {{- fail (printf "extraArgs[%d] is not one flag: write --NAME=VALUE" $i) }}
  {{- end }}
  {{- $flag := splitList "=" $arg | first | trimPrefix "--" | replace "_" "-" }}
  {{- with get $owned $flag }}
    {{- fail (printf "extraArgs: the chart decides --%s: %s" $flag .) }}
  {{- end }}
  {{- $given = append $given $flag }}
{{- end }}
{{- if has "tagging-controller" (include "tropopause.controllers" . | splitList ",") }}
  {{- if not (has "tags" $given) }}
    {{- fail "the tagging loop needs --tags: add --tags=KEY=VALUE to extraArgs" }}
  {{- else if not (has "resources" $given) }}
    {{- fail "the tagging loop needs --resources: add --resources=instance to extraArgs" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The pod would have such a variable twice, or one half of each of two addresses. */}}
{{- define "tropopause.checkExtraEnv" -}}
{{- $owned := dict "KUBERNETES_SERVICE_HOST" "apiServer.host" "KUBERNETES_SERVICE_PORT" "apiServer.port" }}
{{- with .Values.azure.workloadIdentity }}
  {{- if .enabled }}{{ $_ := set $owned "AZURE_FEDERATED_TOKEN_FILE" "azure.workloadIdentity.enabled=false to mount a token of your own" }}{{ end }}
  {{- if .clientID }}{{ $_ := set $owned "AZURE_CLIENT_ID" "azure.workloadIdentity.clientID" }}{{ end }}
{{- end }}
{{- range $variable := .Values.extraEnv }}
  {{- with get $owned (toString $variable.name) }}
    {{- fail (printf "extraEnv: the chart decides %s: set %s" $variable.name .) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* During a rollout from one lease to another, an old pod and a new one would both lead. */}}
{{- define "tropopause.checkLease" -}}
{{- if .Release.IsUpgrade }}
  {{- range $running := (lookup "apps/v1" "DaemonSet" "kube-system" "").items }}
    {{- /* name may be changing too. A parent chart's release may hold other managers, so there only the name counts. */}}
    {{- $owner := .metadata.annotations | default dict }}
    {{- $ofThisRelease := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
    {{- if or (eq .metadata.name (include "tropopause.manager" $)) (and $.Chart.IsRoot $ofThisRelease) }}
      {{- range (first .spec.template.spec.containers).args }}
        {{- $lease := trimPrefix "--leader-elect-resource-name=" . }}
        {{- if and (ne $lease .) (ne $lease $.Values.leaseName) }}
          {{- fail (printf "leaseName: the running pods use the lease %s, and would act beside the new ones: keep it, or first run 'kubectl -n kube-system delete daemonset %s --cascade=foreground'" $lease $running.metadata.name) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
