# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.fleetwatch.dev
spec:
  group: fleetwatch.dev
  names:
    categories:
    - fleetwatch
    kind: MemberCluster
    plural: memberclusters
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Synced")].status
      name: Synced
      type: string
    - jsonPath: .status.conditions[?(@.status!="True")].reason
      name: Reason
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status!="True")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A cluster of the fleet. Its name is the member's name, and a WatchTarget
          selects it by its labels.
        properties:
          spec:
            description: How to reach the cluster, and how much of it to watch.
            properties:
              context:
                description: >-
                  The context of the kubeconfig to use. By default that is the current one, or
                  the only one.
                maxLength: 1024
                type: string
              kubeconfigSecretRef:
                description: The Secret that holds the cluster's kubeconfig. It must be in the hub namespace.
                properties:
                  key:
                    description: The key within the Secret. By default it is "kubeconfig".
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]*$
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              namespaces:
                description: >-
                  Confines every watch of this member to these namespaces. Cluster-scoped
                  resources are then not watched.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1024
                type: array
            required:
            - kubeconfigSecretRef
            type: object
          status:
            description: What cluster-manager sees of the cluster.
            nullable: true
            properties:
              clusterID:
                description: The UID of the cluster's kube-system namespace, if the credentials may read it.
                type: string
              conditions:
                description: >-
                  Ready says that the cluster answers and accepts the credentials. Synced says
                  that all its caches are current.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                description: The version that the cluster last reported.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              owner:
                description: >-
                  The replica that owns the member and has written this status, if
                  cluster-manager is sharded.
                type: string
              resources:
                description: The state of each watched resource.
                items:
                  description: >-
                    The state of one resource. If it is watched in several namespaces, this is the
                    worst of them.
                  properties:
                    message:
                      description: The details, for people.
                      type: string
                    reason:
                      description: Why it is Stale or Unavailable, in one word.
                      type: string
                    resource:
                      description: The resource, as in "pods" or "deployments.apps".
                      type: string
                    state:
                      description: >-
                        Syncing, Synced, Stale (it has data, but has lost contact) or Unavailable (it
                        has no data).
                      type: string
                  required:
                  - resource
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        title: MemberCluster
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 63 characters, because it is used as a label value
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
