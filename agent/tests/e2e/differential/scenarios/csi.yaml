driver-comes-and-goes:
  driver: {options: --node-id i-123 --limit 7 --topology $NAMESPACE/zone=a --topology $NAMESPACE/rack=b}
  steps:
    - until: &registered grep -q '^NotifyRegistrationStatus' ledger
    - show: &registration |
        kubectl get csinode lab-node -o json |
          jq -cS '(.metadata.ownerReferences[] | [.kind, .name]), (.spec.drivers[]? | select(.name == "$NAMESPACE") | .topologyKeys |= (. // [] | sort))'
        kubectl get node lab-node -o json | jq -cS '.metadata |
          (.annotations["csi.volume.kubernetes.io/nodeid"] // "{}" | fromjson["$NAMESPACE"]),
          (.labels | with_entries(select(.key | startswith("$NAMESPACE"))))'
    - show: grep ^Notify ledger | uniq | tr -s '\t' ' '
    - stop
    - until: &unlisted "! kubectl get csinode/lab-node node/lab-node -o jsonpath='{..drivers} {..annotations}' | grep -q $NAMESPACE"
    - show: *registration
  finally: kubectl label node lab-node $NAMESPACE/zone- $NAMESPACE/rack-

driver-of-another-version-is-refused:
  driver: {options: --csi-version 0.3.0, late: true}
  steps:
    - start: ""
    - until: *registered
    - show: grep ^Notify ledger | cut -f1,3 | uniq | tr '\t' ' '
    - do: *unlisted

driver-is-upgraded-with-two-sockets:
  differs: the kubelet refuses the second socket until the first has gone
  driver: {options: --limit 1}
  claim: {}
  steps:
    - until: *registered
    - start: --instance new --limit 2
    - until: test $(grep -c ^Notify ledger) -ge 2
    - look: *registration
    - stop
    - until: test $(grep -c '^Notify.*registered$' ledger) = 2
    - apply:
        kind: Pod
        name: subject
        spec:
          volumes: &disk [{name: v, persistentVolumeClaim: {claimName: disk}}]
          containers: [{run: idle, volumeMounts: &at-v [{name: v, mountPath: /v}]}]
    - wait: "main: running"
    - show: *registration

driver-comes-late:
  driver: {options: --stage, late: true}
  claim: {}
  pod: &with-disk {volumes: *disk}
  main: {run: mounted /v, volumeMounts: *at-v}
  steps:
    - see: event FailedMount
    - do: kubectl get events -o jsonpath={..message} | grep -q 'driver.* "\?$NAMESPACE'
    - start: ""
    - see: "phase: Succeeded"

two-pods-share-a-staged-volume:
  driver: {options: --attach --stage}
  claim: {csi: {fsType: ext4, volumeAttributes: {pool: fast}}}
  pod: *with-disk
  main: {run: echo hello >/v/file; idle, volumeMounts: *at-v}
  steps:
    - see: "log main: up"
    - calls: NodePublishVolume
    - show: &in-use kubectl get node lab-node -o json | jq -c '[.status.volumesInUse[]? | select(contains("$NAMESPACE"))]'
    - show: &on-disk |
        cd /var/lib/kubelet
        for file in $(find plugins/kubernetes.io/csi/{$NAMESPACE,volumeDevices/$NAMESPACE-disk} \
          pods/"$(kubectl get pod subject -o jsonpath={.metadata.uid})" -name vol_data.json 2>/dev/null); do
          echo "$file"
          jq -r 'to_entries | sort_by(.key)[] | "  \(.key): \(.value)"' "$file"
        done
    # The names are hashes, which the outcome masks.
    - do: |
        cd /var/lib/kubelet/plugins/kubernetes.io/csi/$NAMESPACE/"$(printf disk | sha256sum | cut -c-64)"
        test "$(cat globalmount/file)" = hello
    - apply: {kind: Pod, name: second, spec: {volumes: *disk, containers: [{run: cat /v/file; idle, volumeMounts: *at-v}]}}
    - focus: second
    - see: "log main: up"
    - calls: NodePublishVolume
    - delete: Pod/subject
    - calls: NodeUnpublishVolume
    - show: *in-use
    - exec: cat /v/file
    - delete: Pod/second
    - calls: ControllerUnpublishVolume
    - show: *in-use
    - show: cat volumes/disk/file

finished-pod-frees-its-volume:
  driver: {options: --attach}
  claim: {accessModes: [ReadWriteMany]}
  pod: *with-disk
  main: {run: echo hello >/v/file; mounted /v, volumeMounts: *at-v}
  steps:
    - see: "phase: Succeeded"
    - calls: ControllerUnpublishVolume
    - show: cat volumes/disk/file

pod-waits-for-the-attach:
  setup: echo ControllerPublishVolume hang >faults
  driver: {options: --attach --stage}
  claim: {}
  pod: *with-disk
  main: &idle {run: idle, volumeMounts: *at-v}
  steps:
    - until: kubectl get node lab-node -o jsonpath={.status.volumesInUse} | grep -q $NAMESPACE
    - field: /status/containerStatuses/0/state
    - do: rm faults
    - wait: "main: running"

generic-ephemeral:
  # The claim may or may not be bound when the node first looks.
  ignore: [FailedMount]
  driver: {options: --stage, spec: {podInfoOnMount: true}}
  objects:
    - kind: PersistentVolume
      name: $NAMESPACE
      spec:
        capacity: &size {storage: 1Gi}
        accessModes: [ReadWriteOnce]
        claimRef: {namespace: $NAMESPACE, name: subject-v}
        csi: {driver: $NAMESPACE, volumeHandle: disk}
  pod:
    volumes:
      - {name: v, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: *size}}}}}
  main: {run: mounted /v, volumeMounts: *at-v}

inline:
  driver: {options: --stage, spec: {volumeLifecycleModes: [Ephemeral], podInfoOnMount: true}}
  objects: [{kind: Secret, name: publish, stringData: {key: for-publishing}}]
  pod:
    volumes:
      - name: v
        csi: {driver: $NAMESPACE, fsType: xfs, readOnly: true, volumeAttributes: {size: small}, nodePublishSecretRef: {name: publish}}
  main: {run: mounted /v; idle, volumeMounts: *at-v}
  steps:
    - see: "log main: up"
    - show: *on-disk
    - do: test -d volumes/csi-"$(kubectl get pod subject -o jsonpath={.metadata.uid}v | sha256sum | cut -c-64)"

inline-on-a-driver-that-does-not-offer-it:
  driver: {}
  pod: {volumes: [{name: v, csi: {driver: $NAMESPACE}}]}
  main: *idle
  steps:
    - see: event FailedMount

raw-block:
  requires: test -e /dev/loop-control
  driver: {options: --attach --stage, spec: {podInfoOnMount: true}}
  claim: {volumeMode: Block, csi: {volumeAttributes: {pool: raw}}}
  pod: *with-disk
  main:
    run: stat -c %F /dev/disk; echo hello | dd of=/dev/disk conv=fsync 2>/dev/null; idle
    volumeDevices: [{name: v, devicePath: /dev/disk}]
  steps:
    - see: "log main: up"
    - show: *on-disk
    - show: head -n 1 volumes/disk/blocks
    - delete: Pod/subject
    - calls: ControllerUnpublishVolume
    - until: test -z "$(losetup --list | grep $NAMESPACE)"
    - show: ls /var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/{,publish,staging} | grep -c $NAMESPACE || true

read-only-claim:
  setup: &seed umask 22; mkdir -p volumes/disk/part; echo hello >volumes/disk/part/file
  driver: {options: --stage, spec: {fsGroupPolicy: File}}
  claim: {accessModes: [ReadOnlyMany]}
  pod:
    securityContext: &as-group {runAsUser: 1000, fsGroup: 2000}
    volumes: [{name: v, persistentVolumeClaim: {claimName: disk, readOnly: true}}]
  main: &lister {run: mounted /v; files /v, volumeMounts: *at-v}

read-only-on-the-volume-is-only-for-the-attacher:
  driver: {}
  claim: {csi: {readOnly: true}}
  pod: *with-disk
  main: *lister

sub-paths-and-mount-options:
  setup: *seed
  driver: {options: --stage}
  claim: {mountOptions: [noexec, commit=30]}
  pod: *with-disk
  main:
    run: echo written >/new/file; files /part /file; grep ' /part ' /proc/mounts | grep -o noexec || echo exec
    volumeMounts:
      - {name: v, mountPath: /part, subPath: part}
      - {name: v, mountPath: /file, subPath: part/file}
      - {name: v, mountPath: /new, subPath: made/here}
  steps:
    - see: "phase: Succeeded"
    - calls: NodeUnstageVolume
    - show: cat volumes/disk/{part,made/here}/file

read-write-once-pod:
  driver: {options: --multi-writer}
  claim: {accessModes: [ReadWriteOncePod]}
  pod: *with-disk
  main: *idle
  steps:
    - wait: "main: running"
    - calls: NodePublishVolume
    - apply: {kind: Pod, name: second, spec: {volumes: *disk, containers: [*idle]}}
    - focus: second
    - see: event FailedMount
    - delete: Pod/subject
    - wait: "main: running"

read-write-once-on-a-driver-that-tells-writers-apart:
  driver: {options: --multi-writer}
  claim: {}
  pod: *with-disk
  main: *lister

fs-group-with-a-file-system-type:
  setup: *seed
  driver: {}
  claim: &typed {csi: {fsType: ext4}}
  pod: &in-group {securityContext: *as-group, volumes: *disk}
  main: *lister

fs-group-without-a-file-system-type:
  setup: *seed
  driver: {}
  claim: {}
  pod: *in-group
  main: *lister

fs-group-on-a-shared-volume:
  setup: *seed
  driver: {}
  claim: {accessModes: [ReadWriteMany], csi: {fsType: ext4}}
  pod: *in-group
  main: *lister

fs-group-policy-file:
  setup: *seed
  driver: {spec: {fsGroupPolicy: File}}
  claim: {accessModes: [ReadWriteMany]}
  pod: *in-group
  main: *lister

fs-group-policy-none:
  setup: *seed
  driver: {spec: {fsGroupPolicy: None}}
  claim: *typed
  pod: *in-group
  main: *lister

fs-group-on-root-mismatch:
  setup: umask 22; mkdir -p volumes/disk; echo hello >volumes/disk/file; chgrp 2000 volumes/disk; chmod 2770 volumes/disk
  driver: {}
  claim: *typed
  pod: {securityContext: {runAsUser: 1000, fsGroup: 2000, fsGroupChangePolicy: OnRootMismatch}, volumes: *disk}
  main: *lister

fs-group-is-left-to-the-driver:
  setup: *seed
  driver: {options: --stage --mount-group}
  claim: *typed
  pod: *in-group
  main: *lister

secrets-reach-only-the-driver:
  driver: {options: --stage}
  claim:
    csi:
      nodeStageSecretRef: {namespace: $NAMESPACE, name: stage}
      nodePublishSecretRef: {namespace: $NAMESPACE, name: publish}
  objects: [{kind: Secret, name: publish, stringData: {key: hush-publishing}}]
  pod: *with-disk
  main: *idle
  steps:
    - wait: event FailedMount
    - apply: {kind: Secret, name: stage, stringData: {user: me, key: hush-staging}}
    - wait: "main: running"
    - show: |
        kubectl get events -o json >events
        grep -rlE 'hush-|aHVzaC' events "$LAB/log/node.log" /var/lib/kubelet/plugins/kubernetes.io/csi/$NAMESPACE \
          /var/lib/kubelet/pods/"$(kubectl get pod subject -o jsonpath={.metadata.uid})"/{volumes/*csi,plugins} --no-messages || true

tokens-and-republishing:
  driver:
    spec:
      volumeLifecycleModes: [Ephemeral]
      podInfoOnMount: true
      requiresRepublish: true
      tokenRequests: [{audience: vault, expirationSeconds: 900}, {audience: ""}]
  objects: [{kind: Secret, name: publish, stringData: {key: first}}]
  pod: {volumes: [{name: v, csi: {driver: $NAMESPACE, readOnly: true, nodePublishSecretRef: {name: publish}}}]}
  main: *idle
  steps:
    - wait: "main: running"
    - calls: NodePublishVolume
    - apply: {kind: Secret, name: publish, stringData: {key: second}}
    # Any change to the pod brings its periodic sync forward.
    - until: kubectl annotate pod subject --overwrite at=$RANDOM; test $(grep -o 'secret.*' ledger | sort -u | wc -l) = 2
    - calls: NodePublishVolume
    # A republish that fails leaves the pod its volume.
    - do: echo NodePublishVolume fail >faults
    - until: kubectl annotate pod subject --overwrite at=$RANDOM; grep -q 'told to fail' ledger
    - exec: mounted /v
    - field: /status/containerStatuses/0/ready

online-expansion:
  driver: {options: --attach --stage --expand}
  claim: {storageClassName: $NAMESPACE, csi: {fsType: ext4, nodeExpandSecretRef: {namespace: $NAMESPACE, name: expand}}}
  objects:
    - {kind: StorageClass, name: $NAMESPACE, provisioner: $NAMESPACE, allowVolumeExpansion: true}
    - {kind: Secret, name: expand, stringData: {key: for-expanding}}
  pod: *with-disk
  main: *idle
  steps:
    - wait: "main: running"
    - calls: NodePublishVolume
    - do: |
        echo NodeExpandVolume hang >faults
        kubectl patch pvc disk -p '{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}'
    - until: kubectl annotate pod subject --overwrite at=$RANDOM; kubectl get pvc disk -o jsonpath={.status} | grep -q NodeResizeInProgress
    - show: &claim-status kubectl get pvc disk -o json | jq -cS '.status | .conditions |= [.[]? | {type, status}]'
    - do: rm faults
    - until: kubectl get pvc disk -o jsonpath={.status.capacity.storage} | grep -qx 2Gi
    - show: *claim-status
    - see: event FileSystemResizeSuccessful

expansion-before-the-pod-starts:
  driver: {options: --stage --expand}
  claim: {storageClassName: $NAMESPACE}
  objects: [{kind: StorageClass, name: $NAMESPACE, provisioner: $NAMESPACE, allowVolumeExpansion: true}]
  steps:
    - do: |
        kubectl patch pvc disk -p '{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}'
    - until: kubectl get pvc disk -o jsonpath={.status} | grep -q NodeResizePending
    - apply: &later {kind: Pod, name: subject, spec: {volumes: *disk, containers: [*idle]}}
    - wait: "main: running"
    - show: *claim-status

driver-without-an-object-is-attached:
  driver: {options: --attach}
  claim: {}
  steps:
    - do: kubectl delete csidriver $NAMESPACE
    - apply: *later
    - wait: "main: running"

failed-unpublish-deletes-nothing:
  driver: {options: --attach --stage}
  claim: {}
  pod: *with-disk
  main: {run: echo precious >/v/file; idle, volumeMounts: *at-v}
  steps:
    - wait: "log main: up"
    - do: echo NodeUnpublishVolume fail >faults
    - delete: Pod/subject
    - until: test $(grep -c 'told to fail' ledger) -ge 3
    - calls: NodeUnpublishVolume
    - show: *in-use
    - show: cat /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/$NAMESPACE-disk/mount/file
    - do: echo NodeUnstageVolume fail >faults
    - calls: NodeUnstageVolume
    - show: *in-use
    - do: rm faults
    - calls: ControllerUnpublishVolume
    - show: cat volumes/disk/file

in-tree-volumes-are-translated:
  driver: {name: ebs.csi.aws.com, options: --attach --stage}
  claim: {awsElasticBlockStore: {volumeID: vol-0123, fsType: ext4, partition: 1}, mountOptions: [noexec]}
  pod:
    volumes:
      - {name: v, persistentVolumeClaim: {claimName: disk}}
      - {name: w, awsElasticBlockStore: {volumeID: vol-4567}}
  main: {run: mounted /v /w, volumeMounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}]}
