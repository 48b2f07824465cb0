apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podwright-observe
  namespace: podwright
spec:
  template:
    spec:
      # The owner of the sockets' folders. The container still has no capabilities.
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
      containers:
        - name: observe
          volumeMounts:
            - {name: pods-socket, mountPath: /run/podwright}
            - {name: pods-api, mountPath: /run/pods-api}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: log-links, mountPath: /host/var/log/containers, readOnly: true}
            - name: bundles
              mountPath: /host/run/containerd/io.containerd.runtime.v2.task
              readOnly: true
              # Other containers' root file systems are mounted below it, and must not be kept alive.
              mountPropagation: HostToContainer
      volumes:
        - {name: pods-socket, hostPath: {path: /run/podwright, type: DirectoryOrCreate}}
        - {name: pods-api, hostPath: {path: /var/lib/kubelet/pods-api, type: DirectoryOrCreate}}
        # For PIDs, and for cgroup IDs.
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # These two name a container before its pod's status does.
        - {name: log-links, hostPath: {path: /var/log/containers, type: DirectoryOrCreate}}
        - {name: bundles, hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate}}
