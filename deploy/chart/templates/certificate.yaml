{{- if not .Values.tls.existingSecret }}
# The first replica to start fills this in, so no key is in any manifest.
apiVersion: v1
kind: Secret
{{ include "fleetwatch.metadata" (list . "cluster-manager-tls" .Release.Namespace) }}
type: Opaque
{{- end }}
