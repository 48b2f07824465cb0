apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/nodeconfigs.yaml
  - crds/podprobemarkers.yaml
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml
