# Made from the Rust types by: UPDATE_CRDS=1 cargo test -p podwright-node-observer crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podprobemarkers.apps.kruise.io
spec:
  group: apps.kruise.io
  names:
    kind: PodProbeMarker
    plural: podprobemarkers
    singular: podprobemarker
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.matchedPods
      name: Matched
      type: integer
    - jsonPath: .status.passingPods
      name: Passing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Probes pods, and shows the results in their labels, annotations and conditions.
          Whoever may write one can run commands in its namespace's pods.
        properties:
          spec:
            description: Which pods to probe, and how to mark them.
            properties:
              probes:
                description: The probes to run on each pod.
                items:
                  description: A probe of one container, and the marks that show its state.
                  properties:
                    containerName:
                      description: The container or sidecar to probe.
                      type: string
                    markerPolicy:
                      description: The labels and annotations for each state.
                      items:
                        description: What a pod carries while a probe is in one state.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations for the pod.
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels for the pod.
                            type: object
                          state:
                            description: Succeeded or Failed.
                            enum:
                            - Succeeded
                            - Failed
                            type: string
                        required:
                        - state
                        type: object
                      type: array
                    name:
                      description: A name that is unique within the marker.
                      type: string
                    podConditionType:
                      description: >-
                        A pod condition that is True while the state is Succeeded, and False while it
                        is Failed.
                      type: string
                    probe:
                      description: A probe as in a container's readinessProbe, without a host.
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                  required:
                  - name
                  - containerName
                  - probe
                  type: object
                type: array
              selector:
                description: The pods, in the marker's namespace. An empty or missing selector matches none.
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
            required:
            - probes
            type: object
          status:
            description: The counts are missing while the marker is invalid.
            properties:
              matchedPods:
                description: >-
                  The selected pods that are initialized, and have neither finished nor begun to
                  terminate.
                format: int64
                type: integer
              observedGeneration:
                description: The generation of the spec that was counted for.
                format: int64
                type: integer
              passingPods:
                description: The matched pods on which every probe is in the state Succeeded.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
