apiVersion: v2
name: fleetwatch
description: One live cache of many Kubernetes clusters, served to kubectl
type: application
version: 0.1.0
appVersion: 0.1.0
# The preStop hook's sleep action needs 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [kubernetes, multi-cluster, informer, cache]
