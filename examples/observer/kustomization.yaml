# The observer with one hook: kubectl apply -k examples/observer
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Or deploy/markers, or deploy/exec.
  - ../../deploy/base
images:
  - name: podwright
    newName: registry.example.com/podwright
    newTag: 0.1.0
# A change to a hook renames the ConfigMap, which restarts the observers.
configMapGenerator:
  - name: podwright-hooks
    namespace: podwright
    files:
      - log-pods.sh
