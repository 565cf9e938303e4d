{{/* Gives a role to cluster-manager. It takes what fleetwatch.metadata takes. */}}
{{- define "fleetwatch.binding" -}}
{{- $kind := empty (index . 2) | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "fleetwatch.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 }}
subjects:
- kind: ServiceAccount
  name: cluster-manager
  namespace: {{ quote (first .).Release.Namespace }}
{{- end }}
