{{/* Names are fixed, since the custom resources are cluster-scoped and a hub has one release. */}}

{{- define "fleetwatch.selector" -}}
app.kubernetes.io/name: cluster-manager
app.kubernetes.io/part-of: fleetwatch
{{- end }}

{{- define "fleetwatch.labels" -}}
{{ include "fleetwatch.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
{{- end }}

{{/* Takes the root context, a name and a namespace, which is empty for a cluster-scoped object. */}}
{{- define "fleetwatch.metadata" -}}
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fleetwatch.labels" (first .) | nindent 4 }}
{{- end }}
