{{- $seen := dict }}
{{- range $team := .Values.teams }}
{{- if hasKey $seen .name }}{{ fail (printf "two teams have the name %s" .name) }}{{ end }}
{{- $_ := set $seen .name true }}
{{- $role := print "fleetwatch-team-" .name }}
{{- $members := concat (compact (list .memberLabel)) (default list .members) }}
{{- $names := list }}
{{- range $namespace := .namespaces }}
{{- range $members }}
{{- $names = append $names (eq $namespace "*" | ternary . (print $namespace "@" .)) }}
{{- end }}
{{- end }}
---
# Each name joins a namespace to its members, so that the rights of two teams do not multiply.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetwatch.metadata" (list $ $role "") }}
rules:
- apiGroups: [access.fleetwatch.dev]
  resources: [memberclusters]
  resourceNames: {{ toJson $members }}
  verbs: [get]
{{ include "fleetwatch.reading" (list $ "access.fleetwatch.dev" $names) }}
{{- range .passThrough }}
{{- if not (has . $.Values.passThrough) }}
{{- fail (printf "the team %s is given %s, which passThrough does not turn on" $team.name .) }}
{{- end }}
- apiGroups: [access.fleetwatch.dev]
  resources: {{ get (dict "logs" "[pods/log]" "exec" "[pods/exec, pods/attach]" "port-forward" "[pods/portforward]") . }}
  resourceNames: {{ toJson $names }}
  verbs: [{{ eq . "logs" | ternary "get" "create" }}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "fleetwatch.metadata" (list $ $role "") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
{{- with .group }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
{{- end }}
{{- with .subjects }}
{{ toYaml . }}
{{- end }}
{{- end }}
