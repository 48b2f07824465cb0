defaults:
  main: {run: "id; umask; status CapPrm CapEff CapBnd CapAmb NoNewPrivs; mounted / /sys /dev/shm"}

user-and-groups-of-the-pod:
  pod: {securityContext: {runAsUser: 2000, runAsGroup: 3000, fsGroup: 4000, supplementalGroups: [5000, 5001]}}
  main: {run: "id; status CapEff"}

container-overrides-the-pod:
  pod:
    securityContext: {runAsUser: 2000, runAsGroup: 3000}
    containers: [{name: root, run: id, securityContext: {runAsUser: 0, runAsGroup: 0}}]
  main: {run: id, securityContext: {runAsUser: 65534}}

user-of-the-image:
  images: {number: {User: "1000"}, name: {User: app}, pair: {User: "1000:50"}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/number:1", run: id; echo $HOME}
  pod:
    containers:
      - {name: name, image: "127.0.0.1:5000/$NAMESPACE/name:1", run: id}
      - {name: pair, image: "127.0.0.1:5000/$NAMESPACE/pair:1", run: id}

group-without-a-user:
  main: {run: id, securityContext: {runAsGroup: 3000}}

non-root-accepts-a-numeric-user:
  images: {app: {User: "1000"}}
  pod:
    securityContext: {runAsNonRoot: true}
    containers: [{name: own, run: id -u, securityContext: {runAsUser: 2000}}]
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", run: id -u}

non-root-refuses-a-root-image:
  main: {securityContext: {runAsNonRoot: true}}
  steps: [see: "main: waiting CreateContainerConfigError"]

non-root-refuses-user-zero:
  pod: {securityContext: {runAsNonRoot: true}}
  main: {securityContext: {runAsUser: 0}}
  steps: [see: "main: waiting CreateContainerConfigError"]

non-root-refuses-a-named-user:
  images: {app: {User: app}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", securityContext: {runAsNonRoot: true}}
  steps: [see: "main: waiting CreateContainerConfigError"]

capabilities:
  main: {run: status CapEff CapBnd, securityContext: {capabilities: {add: [NET_ADMIN], drop: [CHOWN, NET_RAW]}}}
  pod:
    containers:
      - {name: one, run: status CapEff CapBnd, securityContext: {capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}}

privileged:
  main:
    run: 'echo SYS_ADMIN $((0x$(status CapEff | cut -d" " -f2) >> 21 & 1)); mounted /proc/sys /proc/keys'
    securityContext: {privileged: true}

no-new-privileges:
  main: {run: status NoNewPrivs, securityContext: {allowPrivilegeEscalation: false}}
  pod: {containers: [{name: allowed, run: status NoNewPrivs, securityContext: {allowPrivilegeEscalation: true}}]}

read-only-root:
  pod: {volumes: [{name: tmp, emptyDir: {}}]}
  main:
    run: touch /file; touch /tmp/file; mounted / /tmp /etc/hosts /etc/resolv.conf /dev/termination-log
    securityContext: {readOnlyRootFilesystem: true}
    volumeMounts: [{name: tmp, mountPath: /tmp}]

masked-and-read-only-paths:
  main: {run: mounted /proc/keys /proc/timer_list /sys/firmware /proc/sys /proc/bus /proc/fs /proc/irq}

seccomp-default-and-unconfined:
  pod:
    securityContext: {seccompProfile: {type: RuntimeDefault}}
    containers:
      - {name: unconfined, run: status Seccomp, securityContext: {seccompProfile: {type: Unconfined}}}
  main: {run: status Seccomp}

seccomp-is-off-unless-asked-for:
  main: {run: status Seccomp}

seccomp-profile-on-the-node:
  setup: |
    mkdir -p /var/lib/kubelet/seccomp
    echo '{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}]}' \
      >/var/lib/kubelet/seccomp/$NAMESPACE.json
  main:
    run: "! ln -s a /tmp/link"
    securityContext: {seccompProfile: {type: Localhost, localhostProfile: $NAMESPACE.json}}

seccomp-profile-is-missing:
  main: {securityContext: {seccompProfile: {type: Localhost, localhostProfile: absent.json}}}
  steps: [see: "main: waiting CreateContainerError"]

apparmor-on-a-node-without-it:
  requires: "! grep -qs Y /sys/module/apparmor/parameters/enabled"
  main: {securityContext: {appArmorProfile: {type: RuntimeDefault}}}
  steps: [see: "phase: Failed"]

apparmor-unconfined:
  main: {run: echo ran, securityContext: {appArmorProfile: {type: Unconfined}}}

selinux-options-on-a-node-without-it:
  requires: "! test -e /sys/fs/selinux/enforce"
  pod: {securityContext: {seLinuxOptions: {level: "s0:c1,c2"}}}
  main: {run: echo ran}

safe-sysctls:
  pod:
    securityContext:
      sysctls: [{name: kernel.shm_rmid_forced, value: "1"}, {name: net/ipv4/ip_local_port_range, value: 2000 3000}]
  main: {run: sysctl kernel.shm_rmid_forced net.ipv4.ip_local_port_range | xargs}

allowed-unsafe-sysctl:
  pod: {securityContext: {sysctls: [{name: net.core.somaxconn, value: "777"}]}}
  main: {run: sysctl net.core.somaxconn}

forbidden-sysctl:
  pod: {securityContext: {sysctls: [{name: kernel.msgmax, value: "9000"}]}}
  main: {}
  steps: [see: "phase: Failed"]
