# Three replicas of the placement controller, and their rights in the hub.
apiVersion: v1
kind: Namespace
metadata: {name: placement-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: placement, namespace: placement-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: placement, namespace: placement-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: placement, namespace: placement-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: placement}
subjects: [{kind: ServiceAccount, name: placement, namespace: placement-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: placement}
rules:
  - {apiGroups: [example.fleetwatch.dev], resources: [placements], verbs: [list, watch, patch]}
  - {apiGroups: [example.fleetwatch.dev], resources: [placements/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: placement}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: placement}
subjects: [{kind: ServiceAccount, name: placement, namespace: placement-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: placement, namespace: placement-system}
spec:
  replicas: 3
  selector: {matchLabels: {app: placement}}
  template:
    metadata: {labels: {app: placement}}
    spec:
      serviceAccountName: placement
      # A replica that leaves waits up to 20 s for its successors, and 5 s for its runs.
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: placement
          image: placement:local
          imagePullPolicy: IfNotPresent
          args: [placement-system, "0.0.0.0:8080"]
          ports: [{name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
