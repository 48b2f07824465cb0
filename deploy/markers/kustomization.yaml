# Adds probe markers, with HTTP, TCP and gRPC probes. See docs/reference/probe-markers.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - policy.yaml
  - rbac.yaml
patches:
  - target: {kind: DaemonSet, name: podwright-observe}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --probe-markers
