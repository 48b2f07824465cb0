# `podwright observe` on every node, with hooks and live configuration. See docs/reference/observer.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
