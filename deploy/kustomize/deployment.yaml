# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-manager
      app.kubernetes.io/part-of: fleetwatch
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-manager
      app.kubernetes.io/part-of: fleetwatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cluster-manager
        app.kubernetes.io/part-of: fleetwatch
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: cluster-manager
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: cluster-manager
        image: "cluster-manager:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --hub-namespace=fleetwatch-system
        - --listen=0.0.0.0:8443
        - --admin-listen=0.0.0.0:8080
        - --log-format=json
        - --log-level=info
        - --ready-timeout=30s
        - --tls-secret=cluster-manager-tls
        - --tls-san=cluster-manager.fleetwatch-system.svc
        - --tls-san=cluster-manager.fleetwatch-system.svc.cluster.local
        - --source=member-cluster
        ports:
        - name: gateway
          containerPort: 8443
        - name: admin
          containerPort: 8080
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
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: cluster-manager
            app.kubernetes.io/part-of: fleetwatch
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: cluster-manager
            app.kubernetes.io/part-of: fleetwatch
