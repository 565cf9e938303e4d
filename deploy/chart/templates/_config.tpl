{{/* The files in /etc/fleetwatch/config, if there are any. */}}
{{- define "fleetwatch.config" -}}
{{- with .Values.policy.execPlugins }}
exec-policy.json: {{ dict "plugins" . | toJson | quote }}
{{- end }}
{{- with .Values.clusterProfileProviders }}
providers.json: {{ dict "providers" . | toJson | quote }}
{{- end }}
{{- end }}
