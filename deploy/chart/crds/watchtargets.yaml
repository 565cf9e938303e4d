# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: watchtargets.fleetwatch.dev
spec:
  group: fleetwatch.dev
  names:
    categories:
    - fleetwatch
    kind: WatchTarget
    plural: watchtargets
    singular: watchtarget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Synced")].status
      name: Synced
      type: string
    - jsonPath: .status.matchedClusters
      name: Matched
      type: integer
    - jsonPath: .status.syncedClusters
      name: Current
      type: integer
    - jsonPath: .status.conditions[?(@.status!="True")].reason
      name: Reason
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
        description: "Resources to cache in some members of the fleet. Targets for one resource of one cluster combine: their namespaces are united, and the widest projection wins."
        properties:
          spec:
            description: Which resources to cache, and in which members.
            properties:
              clusterSelector:
                description: >-
                  Selects members by their labels, among which fleetwatch.dev/cluster is the
                  member's name. By default every member is selected.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              resources:
                description: The resources to cache.
                items:
                  description: >-
                    One resource or a wildcard, which of its objects to cache, and which parts of
                    them.
                  properties:
                    dropFields:
                      description: >-
                        JSON pointers to fields that are not cached, such as "/spec/template". The
                        managedFields are never cached.
                      items:
                        maxLength: 1024
                        pattern: ^/
                        type: string
                      maxItems: 256
                      type: array
                    fieldSelector:
                      description: Caches only the objects whose fields match, as in "status.phase=Running".
                      maxLength: 65536
                      type: string
                    group:
                      default: ""
                      description: "The API group: empty for the core group, or \"*\" for all."
                      maxLength: 253
                      pattern: ^(\*|[a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$
                      type: string
                    labelSelector:
                      description: Caches only the objects whose labels match, as in "app=web,tier!=db".
                      maxLength: 65536
                      type: string
                    metadataOnly:
                      description: Caches the metadata of each object and nothing else.
                      type: boolean
                    namespaces:
                      description: >-
                        The namespaces to watch; by default all. A wildcard then includes only
                        namespaced resources.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 1024
                      type: array
                    resource:
                      description: >-
                        The plural name in lower case, such as "deployments", or "*" for all. A
                        wildcard never includes Secrets or Events.
                      maxLength: 63
                      pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                      type: string
                    version:
                      description: The API version. By default each cluster uses the one that it prefers.
                      maxLength: 63
                      pattern: ^([a-z]([-a-z0-9]*[a-z0-9])?)?$
                      type: string
                  required:
                  - resource
                  type: object
                maxItems: 1024
                minItems: 1
                type: array
            required:
            - resources
            type: object
          status:
            description: What the replica that holds the Lease has made of the target.
            nullable: true
            properties:
              conditions:
                description: >-
                  Accepted says that the whole spec is in force. Synced says that its caches are
                  current in every matched member.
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
              matchedClusters:
                default: 0
                description: How many members the cluster selector matches.
                format: int32
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              replicas:
                description: >-
                  What each replica holds of those members, if cluster-manager is sharded. A
                  member counts once for each of its copies.
                items:
                  description: One replica's share of a target's members.
                  properties:
                    matchedClusters:
                      description: How many of the matched members it holds.
                      format: int32
                      type: integer
                    name:
                      description: The replica's name, which the chart sets to that of its pod.
                      type: string
                    syncedClusters:
                      description: In how many of them its caches are current.
                      format: int32
                      type: integer
                  required:
                  - matchedClusters
                  - name
                  - syncedClusters
                  type: object
                type: array
              syncedClusters:
                default: 0
                description: In how many of them the target's caches are current.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: WatchTarget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
