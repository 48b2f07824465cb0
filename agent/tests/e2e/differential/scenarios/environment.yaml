plain-values:
  main:
    run: environment
    env:
      - {name: EMPTY}
      - {name: SPACED, value: " two  words"}
      - {name: TWICE, value: first}
      - {name: UNICODE, value: "grüße ☃"}
      - {name: dotted.and-dashed, value: a=b}

overrides-the-image:
  main:
    run: environment
    env: [{name: PATH, value: "/bin:/opt"}, {name: HOSTNAME, value: mine}, {name: HOME, value: /tmp}]

expansion-in-values:
  main:
    run: environment
    env:
      - {name: A, value: one}
      - {name: CHAINED, value: "$(A)-$(A)"}
      - {name: DEEPER, value: "[$(CHAINED)]"}
      - {name: FORWARD, value: "$(LATER)"}
      - {name: LATER, value: late}
      - {name: FROM_IMAGE, value: "$(PATH)"}
      - {name: FROM_SERVICE, value: "$(KUBERNETES_SERVICE_PORT)"}

expansion-escapes:
  main:
    run: environment
    env:
      - {name: A, value: one}
      - {name: ESCAPED, value: "$$(A)"}
      - {name: NOT_TWICE, value: "$(ESCAPED)"}
      - {name: THREE, value: "$$$(A)"}
      - {name: DOLLARS, value: "$$ $A ${A} $"}
      - {name: UNCLOSED, value: "$(A"}
      - {name: NAMELESS, value: "$()"}
      - {name: NESTED, value: "$($(A))"}

expansion-in-command-and-args:
  main:
    command: ["$(PROGRAM)", "%s\n", "$(WORDS)"]
    args: ["$$(WORDS)", "$(UNKNOWN)", "$(KUBERNETES_SERVICE_HOST)", "", "; exit 1"]
    env: [{name: PROGRAM, value: printf}, {name: WORDS, value: "a b"}]

config-map-and-secret-keys:
  objects:
    - {kind: ConfigMap, name: settings, data: {colour: blue, reference: "$(COLOUR)"}}
    - {kind: Secret, name: login, stringData: {word: open sesame}}
  main:
    run: environment
    env:
      - {name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
      - {name: UNEXPANDED, valueFrom: {configMapKeyRef: {name: settings, key: reference}}}
      - {name: WORD, valueFrom: {secretKeyRef: {name: login, key: word}}}
      - {name: BOTH, value: "$(COLOUR) $(WORD)"}

env-from-with-prefixes:
  objects:
    - {kind: ConfigMap, name: settings, data: {A: "1", 2nd.key: "2"}, binaryData: {BINARY: AQI=}}
    - {kind: Secret, name: login, stringData: {WORD: hush}}
  main:
    run: environment
    envFrom:
      - {configMapRef: {name: settings}}
      - {prefix: "9#", configMapRef: {name: settings}}
      - {prefix: S_, secretRef: {name: login}}

env-from-precedence:
  objects:
    - {kind: ConfigMap, name: first, data: {A: first, B: first, C: first}}
    - {kind: Secret, name: second, stringData: {B: second, C: second}}
  main:
    run: environment
    envFrom: [{configMapRef: {name: first}}, {secretRef: {name: second}}]
    env: [{name: C, value: "own, was $(C)"}]

optional-references:
  objects: [{kind: ConfigMap, name: settings}, {kind: Secret, name: login}]
  main:
    run: environment
    envFrom: [{configMapRef: {name: absent, optional: true}}, {secretRef: {name: absent, optional: true}}]
    env:
      - {name: A, valueFrom: {configMapKeyRef: {name: absent, key: k, optional: true}}}
      - {name: B, valueFrom: {configMapKeyRef: {name: settings, key: k, optional: true}}}
      - {name: C, valueFrom: {secretKeyRef: {name: absent, key: k, optional: true}}}
      - {name: D, valueFrom: {secretKeyRef: {name: login, key: k, optional: true}}}

config-map-appears-later:
  main: {run: echo $A, env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: a}}}]}
  steps:
    - see: "main: waiting CreateContainerConfigError"
    - apply: {kind: ConfigMap, name: settings, data: {a: here}}
    - see: "phase: Succeeded"

secret-key-appears-later:
  objects: [{kind: Secret, name: login, stringData: {other: x}}]
  main: {run: echo $A, env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: a}}}]}
  steps:
    - see: "main: waiting CreateContainerConfigError"
    - apply: {kind: Secret, name: login, stringData: {a: here}}
    - see: "phase: Succeeded"

missing-key-and-missing-source:
  objects: [{kind: ConfigMap, name: settings}]
  main: {run: idle}
  pod:
    containers:
      - {name: no-key, env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: a}}}]}
      - {name: no-source, envFrom: [{secretRef: {name: absent}}]}
  steps: [see: ["log main: up", "no-source: waiting CreateContainerConfigError"]]

field-references:
  metadata: {labels: {app: web}, annotations: {example.com/note: "a \"b\""}}
  main:
    run: environment; [ $POD_IP = $(hostname -i) ]
    env:
      - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: SPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      - {name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
      - {name: NO_LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['absent']"}}}
      - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['example.com/note']"}}}
      - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
      - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
      - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}

resource-references:
  main:
    run: environment
    resources:
      requests: {cpu: 25m, memory: 32Mi}
      limits: {cpu: 1250m, memory: 1.5Gi, ephemeral-storage: 10M}
    env:
      - {name: CPU_ROUNDED_UP, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      - {name: CPU_MILLI, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
      - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
      - {name: MEMORY_GI, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Gi}}}
      - {name: MEMORY_M, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1M}}}
      - {name: DISK, valueFrom: {resourceFieldRef: {resource: limits.ephemeral-storage, divisor: 1Ki}}}
      - {name: OTHER, valueFrom: {resourceFieldRef: {containerName: other, resource: requests.memory}}}
  pod:
    initContainers: [{name: other, resources: {requests: {memory: 5Mi}}}]

limits-default-to-allocatable:
  main:
    run: echo $REQUEST; echo $CPU ${MEMORY}Ki >/scratch/limits
    env:
      - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Ki}}}
      - {name: REQUEST, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
  steps:
    - see: "phase: Succeeded"
    - do: kubectl get node lab-node -o jsonpath='{.status.allocatable.cpu} {.status.allocatable.memory}{"\n"}' | diff - limits

service-links:
  objects:
    - {kind: Service, name: headless, spec: {clusterIP: None, ports: [{port: 80}]}}
    - kind: Service
      name: my-db
      spec: {clusterIP: 10.202.0.11, ports: [{name: sql-main, port: 5432}, {name: gossip, port: 53, protocol: UDP}]}
  pod: {initContainers: &held [{name: first, run: await 'test -e /scratch/go'}]}
  main: {run: environment}
  # Services and pods reach the node by separate watches, so other pods ask until it knows the Service.
  steps: &once-the-service-is-known
    - until: >
        kubectl run scout-$RANDOM --rm --attach --restart Never --image 127.0.0.1:5000/busybox:1
        --overrides '{"spec": {"nodeName": "lab-node"}}' --command -- sh -c 'test -n "$MY_DB_SERVICE_HOST"'
    - do: touch go
    - see: "phase: Succeeded"

service-links-off:
  objects: [{kind: Service, name: my-db, spec: {ports: [{port: 5432}]}}]
  pod: {enableServiceLinks: false, initContainers: *held}
  main: {run: env | sort}
  steps: *once-the-service-is-known

read-afresh-at-restart:
  objects: [{kind: ConfigMap, name: settings, data: {a: old}}]
  pod:
    restartPolicy: OnFailure
    volumes: [{name: settings, configMap: {name: settings}}]
  main:
    run: echo $A; [ $A = new ] || { await 'grep new /settings/a'; exit 1; }
    env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: a}}}]
    volumeMounts: [{name: settings, mountPath: /settings}]
  ignore: ["main before"]
  steps:
    - wait: "log main: old"
    - apply: {kind: ConfigMap, name: settings, data: {a: new}}
    - see: "phase: Succeeded"
