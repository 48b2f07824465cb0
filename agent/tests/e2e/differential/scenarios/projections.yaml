# Volumes whose files come from the API.

config-map:
  objects: [{kind: ConfigMap, name: settings, data: {a: one, b.conf: two, .hidden: three, empty: ""}}]
  pod: {volumes: [{name: v, configMap: {name: settings}}]}
  main:
    run: files /v; mounted /v; readlink /v/a; readlink /v/..data | sed 's/[0-9][0-9]*/N/g'
    volumeMounts: &at-v [{name: v, mountPath: /v}]

config-map-items-and-modes:
  objects: [{kind: ConfigMap, name: settings, data: {a: one, b: two, unused: three}}]
  pod:
    volumes:
      - name: v
        configMap: {name: settings, defaultMode: 0o400, items: [{key: a, path: deep/down/a}, {key: b, path: b.sh, mode: 0o755}]}
  main: {run: files /v; readlink /v/deep, volumeMounts: *at-v}

config-map-binary-data:
  objects: [{kind: ConfigMap, name: settings, data: {text: one}, binaryData: {bytes: AP/+Cg==}}]
  pod: {volumes: [{name: v, configMap: {name: settings}}]}
  main: {run: ls /v; xxd -p /v/bytes, volumeMounts: *at-v}

config-map-twice-as-non-root:
  objects: [{kind: ConfigMap, name: settings, immutable: true, data: {a: one}}]
  pod:
    securityContext: {runAsUser: 1000}
    volumes: [{name: v, configMap: {name: settings}}, {name: w, configMap: {name: settings}}]
  main: {run: files /v /w, volumeMounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}]}

config-map-update:
  objects: [{kind: ConfigMap, name: settings, data: {changed: old, removed: old}}]
  pod: {volumes: [{name: v, configMap: {name: settings}}]}
  main:
    run: echo up; await '[ -e /v/added ] && [ ! -L /v/removed ] && [ $(ls -A /v | wc -l) = 4 ]'; files /v
    volumeMounts: *at-v
  steps:
    - wait: "log main: up"
    - apply: {kind: ConfigMap, name: settings, data: {changed: new, added: new}}
    - see: "phase: Succeeded"

config-map-appears-later:
  pod: {volumes: [{name: v, configMap: {name: settings}}]}
  main: {run: files /v, volumeMounts: *at-v}
  steps:
    - see: event FailedMount
    - apply: {kind: ConfigMap, name: settings, data: {a: one}}
    - see: "phase: Succeeded"

config-map-item-is-missing:
  objects: [{kind: ConfigMap, name: settings}]
  pod: {volumes: [{name: v, configMap: {name: settings, items: [{key: absent, path: a}]}}]}
  main: {volumeMounts: *at-v}
  steps: [see: event FailedMount]

deleted-config-map-keeps-its-files:
  objects: [{kind: ConfigMap, name: settings, data: {a: one}}]
  pod: {volumes: [{name: v, configMap: {name: settings}}]}
  main: {run: idle, volumeMounts: *at-v}
  steps: [wait: "log main: up", delete: ConfigMap/settings, see: event FailedMount, exec: files /v]

optional-sources-come-and-go:
  objects: [{kind: ConfigMap, name: goes, data: {a: one}}]
  pod:
    volumes:
      - {name: goes, configMap: {name: goes, optional: true, items: [{key: a, path: a}, {key: absent, path: b}]}}
      - {name: comes, secret: {secretName: comes, optional: true}}
  main:
    run: files /v/*; echo up; await '[ -e /v/comes/a ] && [ ! -L /v/goes/a ]'; files /v/*
    volumeMounts: [{name: goes, mountPath: /v/goes}, {name: comes, mountPath: /v/comes}]
  steps:
    - wait: "log main: up"
    - delete: ConfigMap/goes
    - apply: {kind: Secret, name: comes, stringData: {a: two}}
    - see: "phase: Succeeded"

unused-volume-is-not-waited-for:
  pod: {volumes: [{name: v, configMap: {name: absent}}]}
  main: {}

secret:
  objects: [{kind: Secret, name: login, stringData: {user: me, word: hush}}]
  pod: {volumes: [{name: v, secret: {secretName: login}}]}
  main: {run: files /v; mounted /v, volumeMounts: *at-v}

secret-items-with-fs-group:
  objects: [{kind: Secret, name: login, stringData: {user: me, word: hush}}]
  pod:
    securityContext: {runAsUser: 1000, fsGroup: 2000}
    volumes: [{name: v, secret: {secretName: login, defaultMode: 0o400, items: [{key: word, path: in/word}]}}]
  main: {run: files /v, volumeMounts: *at-v}

secret-update:
  objects: [{kind: Secret, name: login, stringData: {word: old}}]
  pod: {securityContext: {fsGroup: 2000}, volumes: [{name: v, secret: {secretName: login}}]}
  main:
    run: echo up; await 'grep new /v/word && [ $(stat -L -c %g /v/word) = 2000 ]'; files /v/word
    volumeMounts: *at-v
  steps:
    - wait: "log main: up"
    - apply: {kind: Secret, name: login, stringData: {word: new}}
    - see: "phase: Succeeded"

downward-api:
  metadata: {labels: {b: two, a: one}, annotations: {note: "say \"hi\"\n\tto ☃ \\"}}
  pod:
    volumes:
      - name: v
        downwardAPI:
          defaultMode: 0o440
          items:
            - {path: name, fieldRef: {fieldPath: metadata.name}, mode: 0o400}
            - {path: uid, fieldRef: {fieldPath: metadata.uid}}
            - {path: labels/all, fieldRef: {fieldPath: metadata.labels}}
            - {path: labels/a, fieldRef: {fieldPath: "metadata.labels['a']"}}
            - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
  main: {run: "files /v/name /v/uid /v/labels; grep ^note /v/annotations; mounted /v", volumeMounts: *at-v}

downward-api-resources:
  pod:
    volumes:
      - name: v
        downwardAPI:
          items:
            - {path: cpu-limit, resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}
            - {path: cpu-request, resourceFieldRef: {containerName: main, resource: requests.cpu}}
            - {path: memory-limit, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}}
            - {path: memory-request, resourceFieldRef: {containerName: main, resource: requests.memory}}
  main:
    run: files /v
    resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 1250m, memory: 64Mi}}
    volumeMounts: *at-v

downward-api-update:
  metadata: {labels: {stage: old}}
  pod:
    volumes:
      - name: v
        downwardAPI:
          items:
            - {path: labels, fieldRef: {fieldPath: metadata.labels}}
            - {path: note, fieldRef: {fieldPath: "metadata.annotations['note']"}}
  main: {run: "echo up; await 'grep new /v/labels'; files /v", volumeMounts: *at-v}
  steps:
    - wait: "log main: up"
    - patch: {metadata: {labels: {stage: new}, annotations: {note: added}}}
    - see: "phase: Succeeded"

projected-from-all-sources:
  objects:
    - {kind: ConfigMap, name: settings, data: {a: one}}
    - {kind: Secret, name: login, stringData: {word: hush}}
  pod:
    volumes:
      - name: v
        projected:
          defaultMode: 0o440
          sources:
            - configMap: {name: settings}
            - configMap: {name: absent, optional: true}
            - secret: {name: login, items: [{key: word, path: in/word, mode: 0o400}]}
            - downwardAPI: {items: [{path: in/name, fieldRef: {fieldPath: metadata.name}}]}
  main: {run: files /v; mounted /v, volumeMounts: *at-v}

projected-update:
  objects: [{kind: ConfigMap, name: settings, data: {a: old}}]
  pod:
    volumes: [{name: v, projected: {sources: [{configMap: {name: settings}}, {secret: {name: login, optional: true}}]}}]
  main: {run: "echo up; await 'grep new /v/a && [ -e /v/word ]'; files /v", volumeMounts: *at-v}
  steps:
    - wait: "log main: up"
    - apply: {kind: ConfigMap, name: settings, data: {a: new}}
    - apply: {kind: Secret, name: login, stringData: {word: hush}}
    - see: "phase: Succeeded"

service-account:
  main:
    run: |
      cd /var/run/secrets/kubernetes.io/serviceaccount
      stat -L -c '%A %u:%g %n' *; cat namespace; echo; mounted $PWD; cp token ca.crt /scratch; idle
  steps:
    - see: "log main: up"
    - show: |
        printf 'header = "Authorization: Bearer %s"' "$(<token)" | curl -sS -K - --cacert ca.crt -H 'Content-Type: application/json' \
          -d '{}' https://10.202.0.1/apis/authentication.k8s.io/v1/selfsubjectreviews |
          jq -c '.status.userInfo | [.username, .extra["authentication.kubernetes.io/pod-name"]]'

service-account-not-mounted:
  pod: {automountServiceAccountToken: false}
  main: {run: "! ls /var/run/secrets"}

token-with-an-audience:
  objects: [{kind: ServiceAccount, name: robot}]
  pod:
    serviceAccountName: robot
    securityContext: {runAsUser: 1000}
    volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: token, audience: vault, expirationSeconds: 700}}]}}]
  main: {run: "stat -L -c '%A %u:%g' /v/token; cut -d. -f2 /v/token | tr _- /+ >/scratch/claims", volumeMounts: *at-v}
  setup: chmod 777 .
  steps:
    - see: "phase: Succeeded"
    - show: jq -cR '@base64d | fromjson | [.aud, .sub, .exp - .iat, .["kubernetes.io"].pod.name]' claims

token-with-fs-group:
  pod:
    securityContext: {fsGroup: 2000}
    volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
  main: {run: "stat -L -c '%A %u:%g' /v/token", volumeMounts: *at-v}
