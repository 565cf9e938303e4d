# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: fleetwatch-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
