# Has the observer serve /run/podwright/pods.sock and the kubelet's pods API on each node. Add it under `components`.
# The observer and its hooks then run as root, and CAN READ EVERY CONTAINER'S SECRETS. See docs/reference/pods-socket.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: mounts.yaml
  - target: {kind: DaemonSet, name: podwright-observe}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pods-socket=/run/podwright/pods.sock}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pods-api-socket=/run/pods-api/pods-api.sock}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-root=/host}
  # No stricter level admits a hostPath.
  - target: {kind: Namespace, name: podwright}
    patch: |
      - {op: add, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: privileged}
