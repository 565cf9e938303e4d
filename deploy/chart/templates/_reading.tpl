{{/*
The rules that read all but Secrets through the gateway. It takes the root, the API group that they
are in, and their resourceNames.
*/}}
{{- define "fleetwatch.reading" -}}
{{- $suffix := index . 1 -}}
{{- $names := index . 2 -}}
{{- $groups := list
  "admissionregistration.k8s.io" "apiextensions.k8s.io" "apiregistration.k8s.io" "apps" "autoscaling"
  "batch" "certificates.k8s.io" "coordination.k8s.io" "discovery.k8s.io" "events.k8s.io"
  "flowcontrol.apiserver.k8s.io" "networking.k8s.io" "node.k8s.io" "policy" "rbac.authorization.k8s.io"
  "resource.k8s.io" "scheduling.k8s.io" "storage.k8s.io" -}}
- apiGroups: [{{ $suffix }}]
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
  {{- with $names }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get, list, watch]
- apiGroups:
  {{- range concat $groups (first .).Values.readers.extraGroups | uniq }}
  - {{ . }}.{{ $suffix }}
  {{- end }}
  resources: ["*"]
  {{- with $names }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get, list, watch]
{{- end }}
