{{- $groups := list
  "admissionregistration.k8s.io" "apiextensions.k8s.io" "apiregistration.k8s.io" "apps" "autoscaling"
  "batch" "certificates.k8s.io" "coordination.k8s.io" "discovery.k8s.io" "events.k8s.io"
  "flowcontrol.apiserver.k8s.io" "networking.k8s.io" "node.k8s.io" "policy" "rbac.authorization.k8s.io"
  "resource.k8s.io" "scheduling.k8s.io" "storage.k8s.io" -}}
# Reads every member through the gateway, but for Secrets. It gives no right to the hub's own objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetwatch.metadata" (list . "fleetwatch-reader" "") }}
rules:
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters/proxy]
  verbs: [get]
- apiGroups: [read.fleetwatch.dev]
  resources:
  - configmaps
  - endpoints
  - events
  - limitranges
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - podtemplates
  - replicationcontrollers
  - resourcequotas
  - serviceaccounts
  - services
  verbs: [get, list, watch]
- apiGroups:
  {{- range concat $groups .Values.readers.extraGroups | uniq }}
  - {{ . }}.read.fleetwatch.dev
  {{- end }}
  resources: ["*"]
  verbs: [get, list, watch]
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
