# Fields that need a feature gate of the API server, or a newer runtime.

restart-rule-for-one-exit-code:
  ignore: [main before, event BackOff]
  main:
    run: if mkdir /scratch/ran 2>/dev/null; then exit 42; fi; echo again; exit 3
    restartPolicy: Never
    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
  steps: [see: "phase: Failed"]

own-restart-policies:
  ignore: [first before, event BackOff]
  pod:
    initContainers: [{name: first, restartPolicy: OnFailure, run: "mkdir /scratch/first 2>/dev/null && exit 1; true"}]
    containers: [{name: once, run: exit 1}]
  main: {restartPolicy: Always, run: "mkdir /scratch/main 2>/dev/null || idle"}
  steps: [see: ["log main: up", "once: exited"]]

init-container-that-never-restarts:
  pod: {restartPolicy: Always, initContainers: [{name: first, restartPolicy: Never, run: exit 1}]}
  main: {}
  steps: [see: "phase: Failed"]

only-container-never-restarts:
  pod: {restartPolicy: Always}
  main: {restartPolicy: Never, run: echo once}

variables-from-a-file:
  pod:
    volumes: [{name: settings, emptyDir: {}}]
    initContainers:
      - name: first
        run: |
          printf '# note\n  A=1 2 \nB=$(A) # kept\nA=again\n' >/settings/env
        volumeMounts: [{name: settings, mountPath: /settings}]
  main:
    run: environment | grep ^V_
    env:
      - {name: V_A, valueFrom: {fileKeyRef: {volumeName: settings, path: env, key: A}}}
      - {name: V_B, valueFrom: {fileKeyRef: {volumeName: settings, path: env, key: B}}}
      - {name: V_C, valueFrom: {fileKeyRef: {volumeName: settings, path: env, key: C, optional: true}}}
      - {name: V_D, value: "<$(V_A)>"}

variable-is-missing-from-its-file:
  differs: the file is named as the pod names it
  pod:
    volumes: [{name: settings, emptyDir: {}}]
    initContainers: [{name: first, run: echo A=1 >/settings/env, volumeMounts: [{name: settings, mountPath: /settings}]}]
  main: {env: [{name: B, valueFrom: {fileKeyRef: {volumeName: settings, path: env, key: B}}}]}
  steps: [see: "main: waiting CreateContainerConfigError"]

trust-bundles:
  ignore: [event FailedMount]
  setup: |
    for name in a b c; do
      openssl req -x509 -newkey ed25519 -nodes -subj /CN=$name -keyout $name.key -out $name.crt 2>/dev/null
    done
    cat >bundle <<'END'
    # bundle NAME LIVE CERTIFICATE...
    jq -n --arg name "example.com:$NAMESPACE:$1" --arg live "$2" --arg trustBundle "$(shift 2; cat "$@")" '{
      apiVersion: "certificates.k8s.io/v1beta1", kind: "ClusterTrustBundle", metadata: {$name, labels: {$live}},
      spec: {signerName: "example.com/$NAMESPACE", $trustBundle}}' | kubectl apply -f -
    END
    sh bundle one yes a.crt b.crt; sh bundle two yes a.crt; sh bundle three no c.crt
  pod:
    securityContext: {fsGroup: 50}
    volumes:
      - name: trust
        projected:
          sources:
            - clusterTrustBundle: {path: live, signerName: example.com/$NAMESPACE, labelSelector: {matchLabels: {live: "yes"}}}
            - clusterTrustBundle: {path: all, signerName: example.com/$NAMESPACE, labelSelector: {}}
            - clusterTrustBundle: {path: named, name: "example.com:$NAMESPACE:three"}
            - clusterTrustBundle: {path: none, name: absent, optional: true}
  main:
    run: |
      cd /trust; stat -L -c '%A %u:%g %n' *; grep -c BEGIN *
      echo waiting; await '[ $(grep -c BEGIN live) = 3 ]'
    volumeMounts: [{name: trust, mountPath: /trust}]
  steps: [wait: "log main: waiting", do: sh bundle three yes c.crt, see: "phase: Succeeded"]
  finally: kubectl delete clustertrustbundles --field-selector spec.signerName=example.com/$NAMESPACE

pod-certificates:
  ignore: [event FailedMount]
  setup: openssl req -x509 -newkey ed25519 -nodes -subj /CN=signer -keyout ca.key -out ca.crt 2>/dev/null
  pod:
    securityContext: {runAsUser: 1000}
    volumes:
      - name: identity
        projected:
          sources:
            - podCertificate: {signerName: example.com/pods, keyType: ED25519, keyPath: key, certificateChainPath: chain}
            - podCertificate: {signerName: example.com/pods, keyType: ECDSAP256, credentialBundlePath: p256}
            - podCertificate: {signerName: example.com/pods, keyType: ECDSAP384, credentialBundlePath: p384}
            - podCertificate: {signerName: example.com/pods, keyType: ECDSAP521, credentialBundlePath: p521}
  main:
    run: cd /identity; stat -L -c '%A %u:%g %n' *; grep BEGIN *; idle
    volumeMounts: [{name: identity, mountPath: /identity}]
  steps:
    - until: test $(kubectl get podcertificaterequests -o name | wc -l) = 4
    - do: |
        for request in $(kubectl get podcertificaterequests -o name); do
          kubectl get $request -o jsonpath={.spec.pkixPublicKey} | base64 -d | openssl pkey -pubin -inform DER -out public
          openssl x509 -new -force_pubkey public -subj /CN=pod -CA ca.crt -CAkey ca.key -days 1 -out leaf
          from=$(date -d "$(openssl x509 -in leaf -noout -startdate | cut -d= -f2)" +%s)
          kubectl patch $request --subresource status --type merge -p "$(jq -n --rawfile chain leaf --argjson from $from '{status: {
            conditions: [{type: "Issued", status: "True", reason: "Signed", message: "", lastTransitionTime: ($from | todate)}],
            certificateChain: $chain, notBefore: ($from | todate), beginRefreshAt: ($from + 43200 | todate),
            notAfter: ($from + 86400 | todate)}}')"
        done
    - see: "log main: up"
    - show: |
        cd /var/lib/kubelet/pods/$(kubectl get pod subject -o jsonpath={.metadata.uid})/volumes/*projected/identity
        for pair in key:chain p256:p256 p384:p384 p521:p521; do
          [ "$(openssl pkey -pubout -in ${pair%:*})" != "$(openssl x509 -noout -pubkey -in ${pair#*:})" ] || echo $pair match
        done

user-namespace:
  requires: kubectl get node lab-node -o jsonpath={.status.nodeInfo.containerRuntimeVersion} | grep -Eq '//v?2\.([3-9]|[1-9][0-9])|^oci'
  objects: [{kind: Secret, name: login, stringData: {word: hush}}]
  setup: echo from the node >file; chown 1000:50 file
  pod:
    hostUsers: false
    securityContext: {fsGroup: 50}
    volumes: [{name: login, secret: {secretName: login, defaultMode: 256}}, {name: work, emptyDir: {}}]
  main:
    run: |
      awk '{ print $1, ($2 >= 65536 && $2 % 65536 == 0 ? "shifted" : $2), $3 }' /proc/self/uid_map /proc/self/gid_map
      echo written >/work/file; touch /scratch/made
      files /login /word /work /scratch/file; idle
    volumeMounts: [{name: login, mountPath: /login}, {name: login, mountPath: /word, subPath: word}, {name: work, mountPath: /work}]
  steps:
    - see: "log main: up"
    - show: |
        stat -c '%u:%g %n' made
        first=$(kubectl exec subject -- cat /proc/self/uid_map | xargs | cut -d' ' -f2)
        sed "s/$first/FIRST/g" /var/lib/kubelet/pods/$(kubectl get pod subject -o jsonpath={.metadata.uid})/userns

image-volume:
  requires: kubectl get node lab-node -o jsonpath={.status.nodeInfo.containerRuntimeVersion} | grep -Eq '//v?2\.([3-9]|[1-9][0-9])|^cri-o|^oci'
  ignore: [event Pull]
  images: {data: {}}
  pod: {volumes: [{name: data, image: {reference: "127.0.0.1:5000/$NAMESPACE/data:1"}}]}
  main:
    run: ls /data /part; touch /data/file /part/file || true
    volumeMounts: [{name: data, mountPath: /data}, {name: data, mountPath: /part, subPath: etc}]

stop-signal:
  requires: kubectl get node lab-node -o jsonpath={.status.nodeInfo.containerRuntimeVersion} | grep -Eq '//v?2\.([3-9]|[1-9][0-9])|^oci'
  images: {app: {StopSignal: SIGUSR1}}
  metadata: {finalizers: [example.com/keep]}
  pod: {os: {name: linux}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", run: "trap 'exit 12' USR2; idle", lifecycle: {stopSignal: SIGUSR2}}
  steps: [wait: "log main: up", field: /status/containerStatuses/0/stopSignal, delete: Pod/subject, see: "phase: Failed"]
