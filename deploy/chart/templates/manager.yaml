{{- $component := list . "cloud-controller-manager" }}
{{- $configSource := include "tropopause.configSource" . }}
{{- $apiServer := include "tropopause.apiServer" . | fromYaml }}
{{- $provider := include "tropopause.provider" . }}
{{- $local := eq $provider "local" }}
{{- $identity := .Values.azure.workloadIdentity }}
{{- $annotations := .Values.podAnnotations | default dict | deepCopy }}
{{- with include "tropopause.configChecksum" . }}{{ $_ := set $annotations "tropopause.dev/cloud-config-checksum" . }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "tropopause.manager" . }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tropopause.selector" $component | nindent 6 }}
  # No surge: the new pod needs the old one's port.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 5
  template:
    metadata:
      labels:
        {{- include "tropopause.labels" $component | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tropopause.manager" . }}
      {{- include "tropopause.bootstrapPod" . | nindent 6 }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- if not .Values.nodeSelector }}
      # Installers differ on this label's value.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      {{- end }}
      securityContext:
        runAsNonRoot: {{ not .Values.cloudConfig.readAsRoot }}
        runAsUser: {{ if .Values.cloudConfig.readAsRoot }}0{{ else }}65532{{ end }}
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cloud-controller-manager
          {{- include "tropopause.image" $component | nindent 10 }}
          args:
            - --cloud-provider={{ $provider }}
            {{- if $configSource }}
            - --cloud-config=/etc/tropopause/cloud.conf
            {{- else if $local }}
            - --cloud-config=/run/tropopause/cloud/cloud.yaml
            {{- end }}
            {{- with include "tropopause.followedSecret" . | fromYaml }}
            - --cloud-config-secret-namespace={{ .namespace }}
            - --cloud-config-secret-name={{ .name }}
            - --cloud-config-key={{ .key }}
            {{- end }}
            {{- if (include "tropopause.traits" . | fromYaml).reloadsConfig }}
            - --enable-dynamic-reloading
            {{- end }}
            {{- with .Values.clusterName }}
            - --cluster-name={{ . }}
            {{- end }}
            - --controllers={{ include "tropopause.controllers" . }}
            - --configure-cloud-routes={{ include "tropopause.routes" . | default "false" }}
            {{- with .Values.clusterCIDR }}
            - {{ printf "--cluster-cidr=%s" (nospace .) | quote }}
            {{- end }}
            {{- if .Values.allocateNodeCIDRs }}
            - --allocate-node-cidrs
            {{- end }}
            - --use-service-account-credentials
            - --service-account-prefix={{ .Values.name }}-
            - --leader-elect-resource-name={{ .Values.leaseName }}
            - --bind-address={{ if include "tropopause.exposesMetrics" . }}0.0.0.0{{ else }}127.0.0.1{{ end }}
            - --secure-port={{ int .Values.port }}
            {{- if .Values.dashboard.enabled }}
            - --dashboard-bind-address=0.0.0.0
            - --dashboard-port={{ int .Values.dashboard.port }}
            {{- if .Values.dashboard.allowAnonymous }}
            - --dashboard-allow-anonymous
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- if or $apiServer $identity.enabled .Values.extraEnv }}
          # A variable from status.hostIP or status.podIP would wait for this very pod.
          env:
            {{- with $apiServer }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .port }}}
            {{- end }}
            {{- if $identity.enabled }}
            - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/tokens/azure-identity-token}
            {{- end }}
            {{- with $identity.clientID }}
            - {name: AZURE_CLIENT_ID, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ int .Values.port }}, hostPort: {{ int .Values.port }}}
            {{- if .Values.dashboard.enabled }}
            - {name: dashboard, containerPort: {{ int .Values.dashboard.port }}, hostPort: {{ int .Values.dashboard.port }}}
            {{- end }}
          {{- include "tropopause.probes" "HTTPS" | nindent 10 }}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # kubectl logs cannot reach a node that has no address, but kubectl describe shows this.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or $configSource $local $identity.enabled .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $configSource }}
            - {name: cloud-config, mountPath: /etc/tropopause{{ if .Values.cloudConfig.hostPath }}/cloud.conf{{ end }}, readOnly: true}
            {{- end }}
            {{- if $local }}
            - {name: local-cloud, mountPath: /run/tropopause/cloud, readOnly: true}
            {{- end }}
            {{- if $identity.enabled }}
            - {name: azure-identity-token, mountPath: /var/run/secrets/azure/tokens, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $configSource $local $identity.enabled .Values.extraVolumes }}
      volumes:
        {{- with $configSource }}
        - name: cloud-config
          {{- . | nindent 10 }}
        {{- end }}
        {{- if $local }}
        - name: local-cloud
          hostPath: {path: /run/tropopause/cloud, type: Directory}
        {{- end }}
        {{- if $identity.enabled }}
        # The webhook that would add this cannot start while every node is tainted.
        - name: azure-identity-token
          projected:
            sources:
              - serviceAccountToken: {audience: {{ quote $identity.audience }}, path: azure-identity-token}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
