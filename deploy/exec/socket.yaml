apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podwright-observe
  namespace: podwright
spec:
  template:
    spec:
      # The socket's owner. The container still has no capabilities.
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
      containers:
        - name: observe
          env:
            - name: RUNTIME_SOCKET
              value: containerd.sock
          volumeMounts:
            - name: runtime
              mountPath: /run/runtime
              readOnly: true
              # Other containers' root file systems are mounted below it, and must not be kept alive.
              mountPropagation: HostToContainer
      volumes:
        # The folder, because a runtime that restarts makes a new socket.
        - name: runtime
          hostPath:
            path: /run/containerd
            type: Directory
