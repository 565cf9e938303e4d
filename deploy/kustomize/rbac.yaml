# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetwatch-cluster-manager
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetwatch-cluster-manager
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleetwatch-cluster-manager
subjects:
- kind: ServiceAccount
  name: cluster-manager
  namespace: "fleetwatch-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [cluster-manager]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [cluster-manager-tls]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetwatch-sources
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
---
# kubectl looks for the Events of a cluster-scoped object in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetwatch-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cluster-manager
subjects:
- kind: ServiceAccount
  name: cluster-manager
  namespace: "fleetwatch-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetwatch-sources
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleetwatch-sources
subjects:
- kind: ServiceAccount
  name: cluster-manager
  namespace: "fleetwatch-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetwatch-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleetwatch-events
subjects:
- kind: ServiceAccount
  name: cluster-manager
  namespace: "fleetwatch-system"
