apiVersion: v1
kind: Service
{{ include "fleetwatch.metadata" (list . "cluster-manager" .Release.Namespace) }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # A resourceVersion or a continue token is good only at the replica that issued it.
  sessionAffinity: {{ .Values.service.sessionAffinity | default "ClientIP" }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Affinity needs the client's own address.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "fleetwatch.selector" . | nindent 4 }}
  ports:
  - name: gateway
    port: {{ .Values.service.port }}
    targetPort: gateway
    appProtocol: https
---
# This listener has no authentication, so it is kept out of a Service that may be exposed.
apiVersion: v1
kind: Service
{{ include "fleetwatch.metadata" (list . "cluster-manager-admin" .Release.Namespace) }}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "fleetwatch.selector" . | nindent 4 }}
  ports:
  - name: admin
    port: 8080
    targetPort: admin
    appProtocol: http
