empty-dir-is-shared:
  pod:
    volumes: [{name: v, emptyDir: {}}]
    initContainers:
      - {name: writer, run: echo hello >/w/file, securityContext: {runAsUser: 1000}, volumeMounts: [{name: v, mountPath: /w}]}
  main: {run: files /v; mounted /v, volumeMounts: &at-v [{name: v, mountPath: /v}]}

empty-dir-in-memory:
  pod: {volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]}
  main:
    run: files /v; mounted /v; head -c 2000000 /dev/zero >/v/file 2>/dev/null; stat -c %s /v/file
    volumeMounts: *at-v

empty-dir-in-memory-is-as-large-as-the-limit:
  pod: {volumes: [{name: v, emptyDir: {medium: Memory}}]}
  main: {run: "echo $(($(stat -f -c '%b * %S' /v)))", resources: {limits: {memory: 48Mi}}, volumeMounts: *at-v}

empty-dir-over-its-size-limit:
  pod: {volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]}
  main: {run: "trap 'exit 1' TERM; head -c 3000000 /dev/zero >/v/file; idle", volumeMounts: *at-v}
  steps: [wait: ["phase: Failed", event Evicted], field: /status/reason, field: /status/message]

empty-dir-with-fs-group:
  pod:
    securityContext: {runAsUser: 1000, fsGroup: 2000}
    volumes: [{name: v, emptyDir: {}}, {name: w, emptyDir: {medium: Memory}}]
  main: {run: touch /v/file /w/file; files /v /w, volumeMounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}]}

read-only-and-nested-mounts:
  objects: [{kind: ConfigMap, name: settings, data: {a: one}}]
  pod: {volumes: [{name: v, emptyDir: {}}, {name: inner, configMap: {name: settings}}]}
  main:
    run: mounted /v /v/inner /ro /relative; touch /ro/file; files /v/inner
    volumeMounts:
      - {name: inner, mountPath: /v/inner}
      - {name: v, mountPath: /v}
      - {name: v, mountPath: /ro, readOnly: true}
      - {name: v, mountPath: relative}

host-path-types:
  setup: |
    umask 22; mkdir folder; echo hello >file; ln -s file link
    perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => "socket") or die'
  pod:
    securityContext: {fsGroup: 2000}
    volumes:
      - {name: folder, hostPath: {path: $SCRATCH/folder, type: Directory}}
      - {name: file, hostPath: {path: $SCRATCH/link, type: File}}
      - {name: device, hostPath: {path: /dev/null, type: CharDevice}}
      - {name: socket, hostPath: {path: $SCRATCH/socket, type: Socket}}
  main:
    run: files /v/folder /v/file; stat -c %F /v/device /v/socket; echo written >/v/folder/new
    volumeMounts:
      - {name: folder, mountPath: /v/folder}
      - {name: file, mountPath: /v/file}
      - {name: device, mountPath: /v/device}
      - {name: socket, mountPath: /v/socket}
  steps: [see: "phase: Succeeded", show: cat folder/new]

host-path-is-created:
  pod:
    volumes:
      - {name: folder, hostPath: {path: $SCRATCH/deep/folder, type: DirectoryOrCreate}}
      - {name: file, hostPath: {path: $SCRATCH/file, type: FileOrCreate}}
      - {name: untyped, hostPath: {path: $SCRATCH/untyped}}
  main:
    run: files /v/*
    volumeMounts: [{name: folder, mountPath: /v/folder}, {name: file, mountPath: /v/file}, {name: untyped, mountPath: /v/untyped}]

host-path-appears-later:
  pod: {volumes: [{name: v, hostPath: {path: $SCRATCH/folder, type: Directory}}]}
  main: {volumeMounts: *at-v}
  steps: [see: event FailedMount, do: mkdir folder, see: "phase: Succeeded"]

host-path-of-the-wrong-type:
  pod: {volumes: [{name: v, hostPath: {path: $SCRATCH, type: File}}]}
  main: {volumeMounts: *at-v}
  steps: [see: event FailedMount]

propagation-from-the-host:
  setup: mkdir inner
  pod: {volumes: [{name: v, hostPath: {path: $SCRATCH}}]}
  main:
    run: echo up; await '[ -e /follows/go ]'; mounted /follows/inner /private/inner
    volumeMounts: [{name: v, mountPath: /follows, mountPropagation: HostToContainer}, {name: v, mountPath: /private}]
  steps: [wait: "log main: up", do: mount -t tmpfs tmpfs inner; touch go, see: "phase: Succeeded"]
  finally: umount inner

propagation-to-the-host:
  setup: mkdir inner
  pod: {volumes: [{name: v, hostPath: {path: $SCRATCH}}]}
  main:
    run: mount -t tmpfs tmpfs /v/inner
    securityContext: {privileged: true}
    volumeMounts: [{name: v, mountPath: /v, mountPropagation: Bidirectional}]
  steps: [see: "phase: Succeeded", show: findmnt -n -o FSTYPE inner]
  finally: umount inner

sub-path-is-created:
  pod: {securityContext: {fsGroup: 2000}, volumes: [{name: v, emptyDir: {}}]}
  main:
    run: echo hello >/part/file; files /v; mounted /ro
    volumeMounts:
      - {name: v, mountPath: /v}
      - {name: v, mountPath: /part, subPath: deep/down}
      - {name: v, mountPath: /ro, subPath: deep, readOnly: true}

sub-path-over-an-existing-file:
  objects: [{kind: ConfigMap, name: settings, data: {a: one}}, {kind: Secret, name: login, stringData: {word: hush}}]
  pod: {volumes: [{name: v, configMap: {name: settings}}, {name: w, secret: {secretName: login}}]}
  main:
    run: files /etc/group /etc/word; mounted /etc/group /etc/word
    volumeMounts: [{name: v, mountPath: /etc/group, subPath: a}, {name: w, mountPath: /etc/word, subPath: word}]

sub-path-changes-only-at-a-restart:
  objects: [{kind: ConfigMap, name: settings, data: {a: old}}]
  pod: {restartPolicy: Always, volumes: [{name: v, configMap: {name: settings}}]}
  main:
    run: grep new /a && idle; echo waiting; await 'grep new /v/a'; cat /a; exit 1
    volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /a, subPath: a}]
  steps:
    - wait: "log main: waiting"
    - apply: {kind: ConfigMap, name: settings, data: {a: new}}
    - see: "log main: up"
    - show: kubectl logs subject --previous

sub-path-follows-a-link-inside-the-volume:
  setup: mkdir -p volume/real; echo hello >volume/real/file; ln -s real volume/link
  pod: {volumes: [{name: v, hostPath: {path: $SCRATCH/volume}}]}
  main: {run: cat /v/file, volumeMounts: [{name: v, mountPath: /v, subPath: link}]}

sub-path-link-out-of-the-volume:
  differs: the message does not tell whether the target exists on the node
  setup: mkdir volume outside; ln -s $SCRATCH/outside volume/absolute; ln -s ../outside volume/relative
  pod:
    volumes: [{name: v, hostPath: {path: $SCRATCH/volume}}]
    containers: [{name: through, volumeMounts: [{name: v, mountPath: /v, subPath: relative/new}]}]
  main: {volumeMounts: [{name: v, mountPath: /v, subPath: absolute}]}
  steps: [see: "main: waiting CreateContainerConfigError", show: find outside]

sub-path-expression:
  pod: {volumes: [{name: v, emptyDir: {}}]}
  main:
    run: touch /part/file; find /v
    env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
    volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /part, subPathExpr: logs/$(POD)}]

sub-path-expression-is-bad:
  differs: the expansion may come from a Secret, so the message quotes the expression
  pod:
    volumes: [{name: v, emptyDir: {}}]
    containers:
      - {name: absolute, env: [{name: PART, value: /part}], volumeMounts: &by-part [{name: v, mountPath: /v, subPathExpr: $(PART)}]}
      - {name: upward, env: [{name: PART, value: ../part}], volumeMounts: *by-part}
  main: {volumeMounts: *by-part}
  steps: [see: "main: waiting CreateContainerConfigError"]

claim-on-a-host-path:
  setup: echo hello >file
  objects:
    - kind: PersistentVolume
      name: $NAMESPACE
      spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: $SCRATCH}}
    - &claim
      kind: PersistentVolumeClaim
      name: data
      spec: {volumeName: $NAMESPACE, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  steps:
    - do: &bound kubectl wait --for jsonpath={.status.phase}=Bound pvc/data --timeout 110s
    - apply:
        kind: Pod
        name: subject
        spec:
          volumes: [{name: v, persistentVolumeClaim: {claimName: data, readOnly: true}}]
          containers: [{run: cat /v/file; mounted /v, volumeMounts: *at-v}]
    - see: "phase: Succeeded"

claim-on-a-local-volume:
  setup: umask 22; mkdir volume; echo hello >volume/file
  objects:
    - kind: PersistentVolume
      name: $NAMESPACE
      spec:
        capacity: {storage: 1Gi}
        accessModes: [ReadWriteOnce]
        local: {path: $SCRATCH/volume}
        nodeAffinity:
          required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [lab-node]}]}]}
    - *claim
  steps:
    - do: *bound
    - apply:
        kind: Pod
        name: subject
        spec:
          securityContext: {runAsUser: 1000, fsGroup: 2000}
          volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
          containers: [{run: echo written >/v/new; files /v, volumeMounts: *at-v}]
    - see: "phase: Succeeded"
    - delete: Pod/subject
    - wait: gone
    - show: cat volume/file volume/new
