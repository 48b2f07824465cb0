# Adds exec probes to the markers. The runtime's socket is ROOT ON THE NODE, for the observer and
# for every hook that it runs. See docs/reference/probe-markers.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../markers
patches:
  - path: socket.yaml
  - target: {kind: DaemonSet, name: podwright-observe}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --container-runtime-endpoint=unix:///run/runtime/$(RUNTIME_SOCKET)
  # No stricter level admits a hostPath.
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: podwright
        labels:
          pod-security.kubernetes.io/enforce: privileged
