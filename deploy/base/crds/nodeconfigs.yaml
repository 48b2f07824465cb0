# Made from the Rust types by: UPDATE_CRDS=1 cargo test -p podwright-node-observer crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeconfigs.podwright.io
spec:
  group: podwright.io
  names:
    kind: NodeConfig
    plural: nodeconfigs
    singular: nodeconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .spec.logLevel
      name: Log level
      type: string
    - jsonPath: .spec.hooksPaused
      name: Hooks paused
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Changes the settings of `podwright observe` on some nodes, with no restart.
        properties:
          spec:
            description: >-
              Which nodes to configure, and how. A setting that is left out comes from the
              next NodeConfig that selects the node, and last from the observer's flags.
            properties:
              hookTimeout:
                description: How long one run of a hook may take, from 100ms to 24h, as in 90s or 5m.
                type: string
              hooksPaused:
                description: While true, no hook starts, and their events are queued.
                type: boolean
              logLevel:
                description: How much to log.
                enum:
                - error
                - warn
                - info
                - debug
                - trace
                type: string
              nodeSelector:
                description: The nodes, by their labels. An empty or missing selector matches all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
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
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: The highest priority wins, and of equal ones the first name. The default is 0.
                format: int32
                type: integer
              probeConcurrency:
                description: How many of the markers' probes may run at once on a node.
                format: int64
                maximum: 1024
                minimum: 1
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
