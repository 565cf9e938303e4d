# Written by `cargo xtask generate`. Do not edit.
---
# The first replica to start fills this in, so no key is in any manifest.
apiVersion: v1
kind: Secret
metadata:
  name: cluster-manager-tls
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
type: Opaque
