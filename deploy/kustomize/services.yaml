# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: v1
kind: Service
metadata:
  name: cluster-manager
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  type: ClusterIP
  # A resourceVersion or a continue token is good only at the replica that issued it.
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
  ports:
  - name: gateway
    port: 443
    targetPort: gateway
    appProtocol: https
---
# This listener has no authentication, so it is kept out of a Service that may be exposed.
apiVersion: v1
kind: Service
metadata:
  name: cluster-manager-admin
  namespace: "fleetwatch-system"
  labels:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: cluster-manager
    app.kubernetes.io/part-of: fleetwatch
  ports:
  - name: admin
    port: 8080
    targetPort: admin
    appProtocol: http
