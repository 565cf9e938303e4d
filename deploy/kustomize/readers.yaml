# Written by `cargo xtask generate`. Do not edit.
---
# Reads every member through the gateway, but for Secrets. It gives no right to the hub's own objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetwatch-reader
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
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
  - admissionregistration.k8s.io.read.fleetwatch.dev
  - apiextensions.k8s.io.read.fleetwatch.dev
  - apiregistration.k8s.io.read.fleetwatch.dev
  - apps.read.fleetwatch.dev
  - autoscaling.read.fleetwatch.dev
  - batch.read.fleetwatch.dev
  - certificates.k8s.io.read.fleetwatch.dev
  - coordination.k8s.io.read.fleetwatch.dev
  - discovery.k8s.io.read.fleetwatch.dev
  - events.k8s.io.read.fleetwatch.dev
  - flowcontrol.apiserver.k8s.io.read.fleetwatch.dev
  - networking.k8s.io.read.fleetwatch.dev
  - node.k8s.io.read.fleetwatch.dev
  - policy.read.fleetwatch.dev
  - rbac.authorization.k8s.io.read.fleetwatch.dev
  - resource.k8s.io.read.fleetwatch.dev
  - scheduling.k8s.io.read.fleetwatch.dev
  - storage.k8s.io.read.fleetwatch.dev
  resources: ["*"]
  verbs: [get, list, watch]
---
# Bind this cluster-wide beside a RoleBinding to fleetwatch-reader, for one namespace of every member.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetwatch-all-members
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
rules:
- apiGroups: [fleetwatch.dev]
  resources: [memberclusters/proxy]
  verbs: [get]
