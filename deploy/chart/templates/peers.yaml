{{- if (.Values.sharding | default dict).enabled }}
# The replicas know each other by the certificate that the first of them puts here.
apiVersion: v1
kind: Secret
{{ include "fleetwatch.metadata" (list . "cluster-manager-peers" .Release.Namespace) }}
type: Opaque
{{- end }}
