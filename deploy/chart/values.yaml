image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: cluster-manager
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# Every replica serves the whole fleet. Without sharding, each also caches all of it.
replicas: 2

# Divides the members among the replicas, so that more replicas hold more; see docs/tasks/sharding.md.
sharding:
  enabled: false
  # How many replicas hold each member.
  copies: 2

# There is no memory limit, since the need depends on the fleet. See docs/reference/deployment.md.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# Where the hub lists the members: member-cluster, secret, cluster-api, karmada, argocd,
# cluster-profile or ocm. Of two that list one name, the first wins.
sources: [member-cluster]
# Other namespaces in which those are read. cluster-manager may then read every Secret there.
sourceNamespaces: []
# The label selector and the keys of the source "secret". By default, multicluster-runtime's.
secretSelector: ""
secretKeys: []
# The ManagedServiceAccount of the source "ocm". cluster-manager may then read the Secrets of this
# name in every namespace.
ocmAccount: fleetwatch
# The providers of --clusterprofile-provider-file, each with a name and an execConfig.
clusterProfileProviders: []

policy:
  # The API groups that WatchTargets may name, with "core" for the core group. By default, all.
  allowGroups: []
  # Whether a WatchTarget may name Secrets.
  allowSecrets: false
  # The exec plugins that credentials from the hub may run, as in docs/reference/kubeconfigs.md.
  # The image has to contain them.
  execPlugins: []

readers:
  # Who is bound to the ClusterRole fleetwatch-reader, such as {kind: Group, name: sre}.
  subjects: []
  # The API groups that it and the teams cover beside the built-in ones, such as cert-manager.io.
  extraGroups: []

# Each entry lets some users read some namespaces of the members that have a label, but for Secrets:
#
# - name: shop-europe
#   group: shop                 # or subjects, as under readers
#   namespaces: [shop]          # ["*"] is all of them, and the objects outside namespaces too
#   memberLabel: region=eu      # or members: [eu-1, eu-2], or both
#   passThrough: [logs]         # optional
teams: []

# What the gateway passes on to the member that has the pod: logs, exec (with attach) and
# port-forward. Each member has to opt in too, and each user needs a right; see docs/tasks/streams.md.
passThrough: []

tls:
  # A kubernetes.io/tls Secret to serve with. By default the first replica makes a certificate,
  # and keeps it for all of them in the Secret cluster-manager-tls.
  existingSecret: ""
  # Further names and addresses for that certificate, such as a load balancer's.
  extraNames: []

service:
  type: ClusterIP
  port: 443
  # None, for a load balancer that refuses ClientIP. It then has to keep each client on one replica.
  sessionAffinity: ClientIP
  annotations: {}

# Where the pods listen. Use "[::]" in a cluster with IPv6 pods.
bindAddress: 0.0.0.0

# A replica becomes ready without the caches that are still listing, once none has finished for this long.
readyTimeout: 30s

# Saves the caches, so that a replica starts warm; see docs/tasks/restarts.md. The replicas are then a
# StatefulSet, and each has a volume of its own.
stateDir:
  enabled: false
  # The files take less than the replica's memory. A StatefulSet's size and class cannot be changed.
  size: 4Gi
  # By default, the hub's default class.
  storageClassName: ""

# Where a line of JSON for each request goes: "-" for the container's stdout, or a file in one of
# the extraVolumeMounts. By default, nowhere.
auditLog: ""

logging:
  format: json
  level: info

# More arguments for `cluster-manager run`, such as --max-watches=5000.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
# Set runAsUser and runAsGroup to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
