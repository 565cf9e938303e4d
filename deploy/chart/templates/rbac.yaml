{{- $home := .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
{{ include "fleetwatch.metadata" (list . "cluster-manager" $home) }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetwatch.metadata" (list . "fleetwatch-cluster-manager" "") }}
rules:
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters, watchtargets]
  verbs: [list, watch]
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters/status, watchtargets/status]
  verbs: [update]
# The gateway asks the hub who a reader is, and what they may read.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# Its UID shows when another cluster has taken the hub's address.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
# An inventory that is installed later is then noticed at once.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
{{- if has "karmada" .Values.sources }}
- apiGroups: [cluster.karmada.io]
  resources: [clusters]
  verbs: [list, watch]
{{- end }}
{{- if has "ocm" .Values.sources }}
- apiGroups: [cluster.open-cluster-management.io]
  resources: [managedclusters]
  verbs: [list, watch]
# Each cluster's token is in a namespace of the cluster's name.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .Values.ocmAccount | default "fleetwatch" | quote }}]
  verbs: [list, watch]
{{- end }}
---
{{ include "fleetwatch.binding" (list . "fleetwatch-cluster-manager" "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "fleetwatch.metadata" (list . "cluster-manager" $home) }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [cluster-manager]
  verbs: [get, update]
{{- if (.Values.sharding | default dict).enabled }}
# There is a Lease for each replica and for each member, so their names are not known beforehand.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, update, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [cluster-manager-peers]
  verbs: [get, update]
{{- end }}
{{- if not .Values.tls.existingSecret }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [cluster-manager-tls]
  verbs: [get, update]
{{- end }}
---
{{ include "fleetwatch.binding" (list . "cluster-manager" $home) }}
{{- range prepend .Values.sourceNamespaces $home | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "fleetwatch.metadata" (list $ "fleetwatch-sources" .) }}
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- if has "cluster-api" $.Values.sources }}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [list, watch]
{{- end }}
{{- if has "cluster-profile" $.Values.sources }}
- apiGroups: [multicluster.x-k8s.io]
  resources: [clusterprofiles]
  verbs: [list, watch]
{{- end }}
---
{{ include "fleetwatch.binding" (list $ "fleetwatch-sources" .) }}
{{- end }}
---
# kubectl looks for the Events of a cluster-scoped object in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "fleetwatch.metadata" (list . "fleetwatch-events" "default") }}
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
{{ include "fleetwatch.binding" (list . "fleetwatch-events" "default") }}
