# A pod with as many fields as one pod may have, which never runs, and patches of two of its subresources.
pod:
  apiVersion: v1
  kind: Pod
  metadata:
    name: everything
    labels: {b: "2", a: "", example.com/c: "3"}
    annotations: {text: "naïve \u202e \"日本\"\n"}
    ownerReferences: [{apiVersion: example.com/v1, kind: Game, name: g, uid: "1", controller: true, blockOwnerDeletion: false}]
  spec:
    nodeName: pods-api
    activeDeadlineSeconds: 2000000000
    terminationGracePeriodSeconds: 0
    automountServiceAccountToken: true
    enableServiceLinks: false
    hostIPC: true
    hostUsers: true
    shareProcessNamespace: true
    hostname: h
    subdomain: s
    setHostnameAsFQDN: true
    os: {name: linux}
    restartPolicy: OnFailure
    schedulerName: other
    nodeSelector: {disk: ssd}
    imagePullSecrets: [{name: pull}]
    hostAliases: [{ip: 192.0.2.1, hostnames: [a, b]}]
    dnsPolicy: None
    dnsConfig: {nameservers: [192.0.2.53], searches: [a.test], options: [{name: ndots, value: "2"}, {name: edns0}]}
    readinessGates: [{conditionType: example.com/gate}]
    resourceClaims: [{name: gpu, resourceClaimName: gpu}]
    resources: {limits: {cpu: "8", memory: 8Gi}}
    tolerations: [{operator: Exists}, {key: k, value: v, effect: NoExecute, tolerationSeconds: 86400}]
    topologySpreadConstraints:
      - {maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [x],
         nodeAffinityPolicy: Honor, nodeTaintsPolicy: Ignore}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node]}]}]
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: k, operator: Exists}]}}]
      podAffinity: &affinity
        requiredDuringSchedulingIgnoredDuringExecution:
          - &term
            topologyKey: zone
            namespaces: [a]
            namespaceSelector: {}
            matchLabelKeys: [x]
            mismatchLabelKeys: [z]
            labelSelector: {matchLabels: {k: v}, matchExpressions: [{key: l, operator: NotIn, values: [v, w]}]}
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: *term}]
      podAntiAffinity: *affinity
    securityContext:
      runAsUser: 0
      runAsGroup: 2
      runAsNonRoot: false
      fsGroup: 3
      fsGroupChangePolicy: Always
      supplementalGroups: [0, 300, 70000]
      supplementalGroupsPolicy: Strict
      sysctls: [{name: net.core.somaxconn, value: "1"}]
      seLinuxChangePolicy: Recursive
      seLinuxOptions: {user: u, role: r, type: t, level: s0}
      seccompProfile: {type: Localhost, localhostProfile: p.json}
      appArmorProfile: {type: Localhost, localhostProfile: p}
    initContainers:
      - {name: side, image: i, restartPolicy: Always}
    containers:
      - name: main
        image: i
        command: [a, ""]
        args: [b]
        workingDir: /w
        stdin: true
        stdinOnce: true
        tty: true
        restartPolicy: Never
        restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [0, 42]}}]
        resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
        resources: {limits: {cpu: 1500m, memory: 1Gi, example.com/a: "1"}, claims: [{name: gpu, request: r}]}
        ports: [{name: web, containerPort: 80, hostPort: 8080, hostIP: 192.0.2.1, protocol: UDP}]
        envFrom: [{prefix: P, configMapRef: {name: c, optional: true}}, {secretRef: {name: s, optional: false}}]
        env:
          - {name: A, value: a}
          - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: C, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}}
          - {name: D, valueFrom: {configMapKeyRef: {name: c, key: k, optional: true}}}
          - {name: E, valueFrom: {secretKeyRef: {name: s, key: k}}}
          - {name: F, valueFrom: {fileKeyRef: {volumeName: empty, path: p, key: K}}}
        volumeDevices: [{name: claim, devicePath: /dev/x}]
        volumeMounts:
          - {name: empty, mountPath: /a, subPath: s, readOnly: true, recursiveReadOnly: Enabled}
          - {name: host, mountPath: /b, subPathExpr: $(A), mountPropagation: HostToContainer}
        livenessProbe: {exec: {command: [x]}, initialDelaySeconds: 1, terminationGracePeriodSeconds: 2}
        readinessProbe: {httpGet: {host: h, port: web, path: /p, scheme: HTTPS, httpHeaders: [{name: a, value: b}]}}
        startupProbe: {grpc: {port: 9, service: s}}
        lifecycle: {postStart: {tcpSocket: {host: h, port: 80}}, preStop: {sleep: {seconds: 0}}, stopSignal: SIGUSR1}
        securityContext:
          capabilities: {add: [NET_RAW], drop: [ALL]}
          privileged: false
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          procMount: Default
          runAsUser: 1
          runAsGroup: 2
          runAsNonRoot: true
          seLinuxOptions: {level: s0}
          seccompProfile: {type: RuntimeDefault}
          appArmorProfile: {type: Unconfined}
    volumes:
      - {name: empty, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      - {name: host, hostPath: {path: /h, type: Directory}}
      - {name: claim, persistentVolumeClaim: {claimName: c, readOnly: true}}
      - {name: secret, secret: {secretName: s, optional: true, items: [{key: k, path: p, mode: 256}]}}
      - {name: config, configMap: {name: c, optional: true, items: [{key: k, path: p}]}}
      - {name: down, downwardAPI: {items: [{path: p, mode: 0, resourceFieldRef: {containerName: main, resource: limits.cpu}}]}}
      - {name: image, image: {reference: i, pullPolicy: Never}}
      - {name: nfs, nfs: {server: s, path: /p, readOnly: true}}
      - {name: csi, csi: {driver: d.io, fsType: f, readOnly: false, volumeAttributes: {a: b}, nodePublishSecretRef: {name: s}}}
      - {name: flex, flexVolume: {driver: d, fsType: f, options: {a: b}, secretRef: {name: s}}}
      - {name: fc, fc: {targetWWNs: [w], lun: 0, fsType: f}}
      - {name: iscsi, iscsi: {targetPortal: t, iqn: "iqn.2001-04.com.example:a", lun: 1, portals: [p], chapAuthSession: true, secretRef: {name: s}}}
      - {name: aws, awsElasticBlockStore: {volumeID: v, partition: 1}}
      - {name: gce, gcePersistentDisk: {pdName: p, partition: 1}}
      - {name: azure-disk, azureDisk: {diskName: d, diskURI: "https://d.test/d.vhd"}}
      - {name: azure-file, azureFile: {secretName: s, shareName: s}}
      - {name: ceph, cephfs: {monitors: [m], path: /p, user: u}}
      - {name: rbd, rbd: {monitors: [m], image: i}}
      - {name: cinder, cinder: {volumeID: v}}
      - {name: git, gitRepo: {repository: r, revision: r, directory: d}}
      - name: projected
        projected:
          sources:
            - secret: {name: s, optional: true}
            - clusterTrustBundle: {signerName: example.com/s, labelSelector: {}, path: t, optional: true}
            - podCertificate: {signerName: example.com/s, keyType: ED25519, credentialBundlePath: c, maxExpirationSeconds: 3600}
            - serviceAccountToken: {audience: a, path: token}
      - name: ephemeral
        ephemeral:
          volumeClaimTemplate:
            metadata: {labels: {a: b}}
            spec:
              accessModes: [ReadWriteOnce]
              resources: {requests: {storage: 1Gi}}
              storageClassName: ""
              volumeAttributesClassName: fast
              selector: {matchLabels: {a: b}}
              dataSourceRef: {apiGroup: example.com, kind: K, name: d}
ephemeralcontainers:
  spec:
    ephemeralContainers: [{name: debug, image: i, targetContainerName: main, stdin: true, command: [sh]}]
status:
  status:
    observedGeneration: 1
    phase: Running
    reason: R
    message: m
    startTime: "1969-12-31T23:59:59Z"
    hostIP: 192.0.2.1
    hostIPs: [{ip: 192.0.2.1}]
    podIP: 192.0.2.2
    podIPs: [{ip: 192.0.2.2}, {ip: "2001:db8::2"}]
    resourceClaimStatuses: [{name: gpu, resourceClaimName: gpu}]
    conditions:
      - {type: example.com/gate, status: "True", reason: R, message: m, observedGeneration: 1, lastTransitionTime: "2100-01-01T00:00:00Z"}
    initContainerStatuses: [{name: side, image: i, imageID: "", ready: false, restartCount: 0, state: {waiting: {reason: R, message: m}}}]
    containerStatuses:
      - name: main
        image: i
        imageID: i@sha256:1
        containerID: containerd://2
        ready: true
        started: true
        restartCount: 300
        stopSignal: SIGUSR1
        state: {running: {startedAt: "2026-01-01T00:00:00Z"}}
        lastState: {terminated: {exitCode: -1, signal: 9, reason: R, message: m, finishedAt: "2026-01-01T00:00:00Z", containerID: c}}
        allocatedResources: {cpu: "1"}
        resources: {requests: {cpu: "1"}}
        user: {linux: {uid: 1, gid: 0, supplementalGroups: [2, 3]}}
        volumeMounts: [{name: empty, mountPath: /a, readOnly: true, recursiveReadOnly: Enabled}]
