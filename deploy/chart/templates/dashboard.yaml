{{- if .Values.dashboard.enabled }}
{{- $component := list . "cloud-controller-manager" }}
{{- $service := printf "%s-dashboard" .Values.name -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  namespace: kube-system
  labels:
    {{- include "tropopause.labels" (list . "dashboard") | nindent 4 }}
spec:
  # The page is of most use when the manager is not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "tropopause.selector" $component | nindent 4 }}
  ports:
    # With no name, so that the API server's proxy finds it at https:{{ $service }}:
    - {port: 443, targetPort: dashboard}

{{- /* The proxy does not verify the manager's certificate, so this account's tokens are good for nothing else. */}}
{{- $viewer := printf "%s-viewer" $service }}
{{- $rules := list
  (dict "nonResourceURLs" (list (.Files.Get "files/controllers.yaml" | fromYaml).dashboard.viewPath) "verbs" (list "get"))
  (dict "apiGroups" (list "") "resources" (list "services/proxy") "resourceNames" (list (printf "https:%s:" $service)) "verbs" (list "get"))
}}
{{- include "tropopause.account" (dict "root" $ "account" $viewer) }}
{{- include "tropopause.grant" (dict "root" $ "account" $viewer "kind" "ClusterRole" "rules" $rules) }}
{{- end }}
