# Adds OpenKruise's own PodProbeMarkers to ../markers or ../exec. See docs/reference/probe-markers.md.
# Their CRD is left out, so that this never replaces or deletes Kruise's. Without Kruise, create ./crd.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: DaemonSet, name: podwright-observe}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --kruise-markers
