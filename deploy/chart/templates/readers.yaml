# Reads every member through the gateway, but for Secrets. It gives no right to the hub's own objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetwatch.metadata" (list . "fleetwatch-reader" "") }}
rules:
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters/proxy]
  verbs: [get]
{{ include "fleetwatch.reading" (list . "read.fleetwatch.dev" list) }}
---
# Bind this cluster-wide beside a RoleBinding to fleetwatch-reader, for one namespace of every member.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetwatch.metadata" (list . "fleetwatch-all-members" "") }}
rules:
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters/proxy]
  verbs: [get]
{{- with .Values.readers.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "fleetwatch.metadata" (list $ "fleetwatch-reader" "") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleetwatch-reader
subjects:
{{ toYaml . }}
{{- end }}
