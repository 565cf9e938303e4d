{{- $config := include "fleetwatch.config" . -}}
{{- $service := printf "cluster-manager.%s.svc" .Release.Namespace -}}
{{- $state := .Values.stateDir | default dict -}}
{{- $sharding := .Values.sharding | default dict -}}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" (not (empty $state.enabled)) }}
{{ include "fleetwatch.metadata" (list . "cluster-manager" .Release.Namespace) }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $state.enabled }}
  serviceName: cluster-manager-admin
  podManagementPolicy: Parallel
  # What is saved can always be listed again.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
  - metadata:
      name: state
    spec:
      accessModes: [ReadWriteOnce]
      {{- with $state.storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests:
          storage: {{ $state.size | default "4Gi" | quote }}
  {{- else }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  {{- end }}
  selector:
    matchLabels:
      {{- include "fleetwatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "fleetwatch.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with merge (empty $config | ternary (dict) (dict "checksum/config" (sha256sum $config))) .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: cluster-manager
      enableServiceLinks: false
      {{- $security := deepCopy (.Values.podSecurityContext | default dict) }}
      {{- if $sharding.enabled }}
      # A stop waits up to a minute for other replicas to take over, drains the requests, and saves any caches.
      terminationGracePeriodSeconds: 160
      {{- else if $state.enabled }}
      # A stop drains the requests, and then saves the caches.
      terminationGracePeriodSeconds: 90
      {{- end }}
      {{- if $state.enabled }}
      {{- with $security.runAsGroup }}
      {{- $security = merge $security (dict "fsGroup" . "fsGroupChangePolicy" "OnRootMismatch") }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml $security | nindent 8 }}
      containers:
      - name: cluster-manager
        image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        - --hub-namespace={{ .Release.Namespace }}
        - --listen={{ .Values.bindAddress }}:8443
        - --admin-listen={{ .Values.bindAddress }}:8080
        - --log-format={{ .Values.logging.format }}
        - --log-level={{ .Values.logging.level }}
        {{- with .Values.readyTimeout }}
        - --ready-timeout={{ . }}
        {{- end }}
        {{- if $state.enabled }}
        - --state-dir=/var/lib/fleetwatch/state
        {{- end }}
        {{- if $sharding.enabled }}
        - --sharded
        - --copies={{ $sharding.copies | default 2 }}
        - --advertise-address=$(POD_IP):8444
        - --replica-name=$(POD_NAME)
        {{- end }}
        {{- with .Values.auditLog }}
        - {{ print "--audit-log=" . | quote }}
        {{- end }}
        {{- with .Values.passThrough }}
        - --pass-through={{ join "," . }}
        {{- end }}
        {{- if .Values.tls.existingSecret }}
        - --tls-cert=/etc/fleetwatch/tls/tls.crt
        - --tls-key=/etc/fleetwatch/tls/tls.key
        {{- else }}
        - --tls-secret=cluster-manager-tls
        - --tls-san={{ $service }}
        - --tls-san={{ $service }}.cluster.local
        {{- range .Values.tls.extraNames }}
        - {{ print "--tls-san=" . | quote }}
        {{- end }}
        {{- end }}
        {{- range .Values.sources }}
        - --source={{ . }}
        {{- end }}
        {{- range .Values.sourceNamespaces }}
        - --source-namespace={{ . }}
        {{- end }}
        {{- with .Values.secretSelector }}
        - {{ print "--secret-selector=" . | quote }}
        {{- end }}
        {{- range .Values.secretKeys }}
        - --secret-key={{ . }}
        {{- end }}
        {{- if has "ocm" .Values.sources }}
        - --ocm-account={{ .Values.ocmAccount | default "fleetwatch" }}
        {{- end }}
        {{- if .Values.clusterProfileProviders }}
        - --clusterprofile-provider-file=/etc/fleetwatch/config/providers.json
        {{- end }}
        {{- range .Values.policy.allowGroups }}
        - --allow-group={{ . }}
        {{- end }}
        {{- if .Values.policy.allowSecrets }}
        - --allow-secrets
        {{- end }}
        {{- if .Values.policy.execPlugins }}
        - --exec-policy=/etc/fleetwatch/config/exec-policy.json
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- if or $sharding.enabled .Values.extraEnv }}
        env:
        {{- if $sharding.enabled }}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- end }}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- end }}
        ports:
        - name: gateway
          containerPort: 8443
        - name: admin
          containerPort: 8080
        {{- if $sharding.enabled }}
        - name: peers
          containerPort: 8444
        {{- end }}
        # The listeners open once the hub has answered with the certificate.
        startupProbe:
          httpGet:
            path: /healthz
            port: admin
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: admin
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: admin
          periodSeconds: 5
          timeoutSeconds: 5
        # New connections keep arriving until every node has heard that the pod is going.
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $config $state.enabled .Values.tls.existingSecret .Values.extraVolumeMounts }}
        volumeMounts:
        {{- if $state.enabled }}
        - {name: state, mountPath: /var/lib/fleetwatch}
        {{- end }}
        {{- if $config }}
        - {name: config, mountPath: /etc/fleetwatch/config, readOnly: true}
        {{- end }}
        {{- if .Values.tls.existingSecret }}
        - {name: tls, mountPath: /etc/fleetwatch/tls, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- if or $config .Values.tls.existingSecret .Values.extraVolumes }}
      volumes:
      {{- if $config }}
      - {name: config, configMap: {name: cluster-manager}}
      {{- end }}
      {{- with .Values.tls.existingSecret }}
      - {name: tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
      {{- with .Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "fleetwatch.selector" $ | nindent 12 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "fleetwatch.metadata" (list . "cluster-manager" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fleetwatch.selector" . | nindent 6 }}
