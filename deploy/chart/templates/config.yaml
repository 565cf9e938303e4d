{{- with include "fleetwatch.config" . }}
apiVersion: v1
kind: ConfigMap
{{ include "fleetwatch.metadata" (list $ "cluster-manager" $.Release.Namespace) }}
data:
  {{- trim . | nindent 2 }}
{{- end }}
